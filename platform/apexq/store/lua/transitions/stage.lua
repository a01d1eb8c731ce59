-- A batch's running `start` stores some of its chunks.
--
-- In:  token, id (the batch's), attempt, first (the number of the first chunk), and the
--      chunks as attachments
-- Out: stop, if the lease is gone or the job aborted; or the refusal of a full Redis
-- Twice: chunks are written by number

local db = require('runtime.db')
local key = require('runtime.keys')
local leases = require('queues.leases')
local pressure = require('runtime.pressure')
local steps = require('jobs.steps')

return function(args)
  local lease = leases.get(args.token)
  if not lease or lease.steps[1] ~= args.id then
    return {stop = true}
  end
  local job, step = steps.find(args.id, 'running')
  if not job or job.ended or step.kind ~= 'start' or args.attempt < step.attempt then
    return {stop = true}
  end
  local bytes = 0
  for _, records in ipairs(args.attachments or {}) do
    bytes = bytes + #records
  end
  local refusal = pressure.refusal(bytes * 1.25, pressure.ceiling(job))
  if refusal then
    return refusal
  end
  for i, records in ipairs(args.attachments or {}) do
    db.write('HSET', key.chunks .. job.id, args.first + i - 1, records)
  end
  return {}
end
