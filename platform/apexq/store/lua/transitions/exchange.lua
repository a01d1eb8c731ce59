-- A turn commits the outcomes of its steps, and claims the next.
--
-- In:  token, serial (how many exchanges the turn has made), queue, definitions (a digest),
--      lease (ms), take (the most steps to claim), and outcomes, each with its step's id,
--      perhaps notes, and one of
--        success     perhaps calls, counts, fields, result, handed_on (that result for another
--                    step to read), remark; a start's chunks, concurrency
--        error       error, and final if no retry may follow
--        later       delay, and perhaps close (a throttle's name): the job raised Retry
--        no_room     Redis is full; for a start's records also room and size: the bytes that they
--                    would need since its last checkpoint, and in all
--        put_back    error: this worker cannot run the job, though another may
--        unstarted   the worker did not get to it
-- Out: claims, whose fields and records may be the number of an attachment, and dropped, the steps
--      whose job was aborted meanwhile; or else
--      lost, if recovery took the lease and nothing was recorded; or
--      unpublished, if the store does not have those definitions
-- Twice: the lease's serial has moved on, so the same claims are returned; or the lease is gone

local claims = require('core.claims')
local db = require('runtime.db')
local definitions = require('core.definitions')
local key = require('runtime.keys')
local leases = require('core.leases')
local salvage = require('core.salvage')
local steps = require('core.steps')
local wakes = require('core.wakes')

local function repeat_reply(lease, args)
  local held = {}
  for _, id in ipairs(args.take > 0 and lease.steps or {}) do
    local job, step = salvage.step(id, 'running')
    held[#held + 1] = job and claims.describe(job, step)
  end
  leases.extend(args.token, args.lease)
  return claims.add_to({}, held)
end

local function exchange(args)
  local token, is_first = args.token, args.serial == 0
  local is_known = definitions.act_for(args.definitions)
  if not is_known or is_first and not definitions.keep(args.definitions) then
    return {unpublished = true}
  end
  local lease = leases.get(token)
  if lease and lease.serial ~= args.serial then
    return repeat_reply(lease, args)
  elseif not lease and (leases.was_taken_away(token) or leases.is_missing(token)) then
    return {lost = true}
  elseif not lease and not is_first then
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
  local taken = args.take > 0 and claims.take(lease, args.take) or {}
  local is_last = not lease.steps[1]
  if is_last and not is_first then
    leases.drop(token)
  elseif is_first and not is_last then
    db.put(lease, key.lease .. token)
    leases.extend(token, args.lease) -- from here on, the worker's heartbeat does that
  end
  if is_first or is_last then -- it has used up a wake, or leaves what remains to another turn
    wakes.ask(args.queue)
  end
  return claims.add_to(reply, taken)
end

local function records_read(args, names)
  names[2], names[3] = key.counters, key.lease .. args.token
  for i, outcome in ipairs(args.outcomes) do
    names[3 + i] = key.job .. steps.job_id(outcome.step)
  end
  return names
end

return exchange, records_read
