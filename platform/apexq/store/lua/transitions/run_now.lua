-- Starts runs of a trigger outside its schedule.
--
-- In:  id, request (made by the caller), times (those that they stand for, oldest first; now if
--      absent), is_backfill (leave out each that has an ok or open run)
-- Out: ids (of their jobs), or a refusal
-- Twice: the jobs exist

local call = require('runtime.call')
local history = require('features.schedules.history')
local jobs = require('core.jobs')
local ok_times = require('features.schedules.ok_times')
local pressure = require('runtime.pressure')
local steps = require('core.steps')
local triggers = require('features.schedules.triggers')

local MOST_BYTES = 2 ^ 24

local function never()
  return false
end

local function start(trigger, arguments, id, time)
  local job, step = triggers.create_job(trigger, arguments, id, time)
  job.requested_of = trigger.name
  steps.admit(job, step)
end

return function(args)
  local trigger, times = triggers.get(args.id), args.times or {call.now}
  local arguments = trigger and triggers.arguments(trigger)
  if not trigger then
    return {refused = 'unknown', id = args.id}
  elseif not arguments then
    return {refused = 'damaged', name = trigger.name}
  end
  local is_settled, refusal = never, nil
  if args.is_backfill then
    is_settled, refusal = history.settled_from(trigger.name, times[1])
  end
  local made, wanted = {}, {}
  for place, time in ipairs(times) do
    local id = 'job_' .. redis.sha1hex(args.request .. place):sub(1, 20)
    made[#made + 1] = jobs.get(id) and id
    wanted[#wanted + 1] = not is_settled(time) and {id, time} or nil
  end
  if made[1] then
    return {ids = made}
  elseif trigger.final_state == 'DELETED' or trigger.is_dismissed then
    return {refused = 'deleted', name = trigger.name}
  elseif wanted[2] and #wanted * #arguments > MOST_BYTES then
    return {refused = 'backfill_too_large', most = math.max(math.floor(MOST_BYTES / #arguments), 1)}
  end
  refusal = refusal or wanted[1]
    and pressure.refusal(#wanted * (#arguments + pressure.BYTES_PER_JOB), pressure.FULL)
  if refusal then
    return refusal
  end
  for i, run in ipairs(wanted) do
    made[i] = run[1]
    start(trigger, arguments, unpack(run))
    if args.is_backfill then
      ok_times.note(trigger.name, run[2], 'backfilled')
      trigger.latest = math.max(trigger.latest or 0, run[2]) -- it may have yet to fire for that
    end
  end
  return {ids = made, had_no_effect = not made[1] or nil}
end
