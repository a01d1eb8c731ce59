-- A batch's running `start` stores some of its chunks.
--
-- In:  token, serial, first (the number of the first chunk), chunks
-- Out: stop, if the lease is gone or the job aborted; or the refusal of a full Redis
-- Twice: chunks are written by number

local lease = leases.get(args.token)
local job = lease and lease.serial == args.serial and steps.get(lease.step)
if not job or job.ended then
  return {stop = true}
end
local full = shared.refuse_if_full()
if full then
  return full
end
for i, records in ipairs(args.chunks) do
  call('HSET', key.chunks .. job.id, args.first + i - 1, records)
end
return {}
