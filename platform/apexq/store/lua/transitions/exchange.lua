-- A turn commits the outcomes of its steps, and claims the next.
--
-- In:  token, serial (how many exchanges the turn has made), queue, definitions (a digest),
--      lease (ms), take (the most steps to claim), and outcomes, each with its step's id,
--      perhaps notes, and one of
--        success     perhaps calls, counts, fields, result, handed_on (that result for another
--                    step to read), remark; a start's chunks, concurrency
--        error       error, and final if no retry may follow
--        later       delay, and perhaps close (a throttle's name): the job raised Retry
--        no_room     Redis is full; for a start's records, room: the bytes that they would need
--        put_back    error: this worker cannot run the job, though another may
--        unstarted   the worker did not get to it
-- Out: claims, whose fields and records may be the number of an attachment, and dropped, the steps
--      whose job was aborted meanwhile; or else
--      lost, if recovery took the lease and nothing was recorded; or
--      unpublished, if the store does not have those definitions
-- Twice: the lease's serial has moved on, so the same claims are returned; or the lease is gone

local call = require('runtime.call')
local claims = require('queues.claims')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local leases = require('queues.leases')
local steps = require('jobs.steps')

local function repeat_reply(lease, args)
  local held = {}
  if args.take > 0 then
    for _, id in ipairs(lease.steps) do
      local job, step = steps.find(id, 'running')
      held[#held + 1] = job and claims.describe(job, step)
    end
  end
  leases.extend(args.token, args.lease)
  return claims.add_to({}, held)
end

return function(args)
  call.definitions = definitions.under(args.definitions)
  if not call.definitions or args.serial == 0 and not definitions.keep(args.definitions) then
    return {unpublished = true}
  end
  local token, lease = args.token, leases.get(args.token)
  if lease and lease.serial ~= args.serial then
    return repeat_reply(lease, args)
  elseif not lease and (leases.was_taken_away(token) or leases.is_missing(token)) then
    return {lost = true}
  elseif not lease and args.serial > 0 then
    return {}
  end

  lease = lease or {queue = args.queue, definitions = args.definitions, steps = {}}
  lease.serial = args.serial + 1
  local reply = {}
  for _, outcome in ipairs(args.outcomes) do
    if not leases.commit(lease, outcome.step, outcome) then
      reply.dropped = reply.dropped or {}
      table.insert(reply.dropped, outcome.step)
    end
  end
  local taken = args.take > 0 and claims.take(token, lease, args.take) or {}
  local is_first, is_last = args.serial == 0, not lease.steps[1]
  if is_last then
    leases.drop(token)
  else
    leases.save(token, lease)
  end
  if is_first and not is_last then
    leases.extend(token, args.lease) -- from here on, the worker's heartbeat does that
  end
  if is_first or is_last then -- it used up a wake, or leaves what remains to another turn
    call.to_wake[args.queue] = true
  end
  db.flush(true)
  return claims.add_to(reply, taken)
end
