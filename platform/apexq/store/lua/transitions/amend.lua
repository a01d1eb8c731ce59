-- Pauses, resumes or reschedules a live trigger, or rewinds one after the clock was set back.
--
-- In:  id, name and revision (as the caller read it), and any of
--        paused    true or false
--        policies  its overlap, misfire and finish_within
--        plan      its timing, zone, gap, start_at and end_at
--        rewind
--        restart   its next fire time, and passed if its only one went by during a pause
-- Out: changed, if the caller must read it again
-- Twice: the revision no longer matches

local call = require('runtime.call')
local db = require('runtime.db')
local deadlines = require('features.schedules.deadlines')
local history = require('features.schedules.history')
local key = require('runtime.keys')
local overlap = require('features.schedules.overlap')
local triggers = require('features.schedules.triggers')

local function replan(trigger, plan)
  local hash = key.trigger .. trigger.id
  local as_declared = trigger.declared and (trigger.declared_timing or db.text(hash, 'timing'))
  trigger.declared_timing = as_declared ~= plan.timing and as_declared or nil
  trigger.zone, trigger.gap = plan.zone, plan.gap
  trigger.start_at, trigger.end_at = plan.start_at, plan.end_at
  db.put(plan.timing, hash, 'timing')
end

local function restart(trigger, from)
  if from.passed then
    triggers.miss(trigger, 1, from.passed, 'pause')
    history.flag_missed(trigger.name, from.passed)
  end
  trigger.next, trigger.error = from.next, nil
  trigger.blocked, trigger.unblocked, trigger.owed_until = nil, nil, nil
end

-- Undoes what a clock that was ahead did to the trigger. The caller also gives it its next fire
-- time.
local function rewind(trigger)
  if (trigger.previous or 0) > call.now then
    trigger.latest, trigger.previous = math.max(trigger.previous, trigger.latest or 0), nil
  end
  deadlines.rewind(trigger.name)
  local missed = (trigger.times_missed or 0) - history.rewind(trigger.name)
  trigger.times_missed, trigger.changed_at = math.max(missed, 0), nil
  if trigger.final_state == 'COMPLETE' and not trigger.is_replaced then
    trigger.ended, trigger.final_state = nil, nil
    db.write('ZREM', key.ended .. 'triggers', trigger.id)
    triggers.add_to_live(trigger)
  end
end

return function(args)
  local trigger = triggers.get(args.id, args.name)
  if not trigger or trigger.revision ~= args.revision then
    return {changed = true}
  elseif not trigger.job then
    return {refused = 'damaged', name = trigger.name}
  end

  if args.paused ~= nil then
    trigger.paused = args.paused or nil
  end
  if args.policies then
    trigger.overlap, trigger.misfire = args.policies.overlap, args.policies.misfire
    trigger.finish_within = args.policies.finish_within
    if not trigger.finish_within then
      deadlines.forget(trigger.name)
    end
    triggers.unblock(trigger) -- its next fire may block it anew
    overlap.release(trigger.name)
  end
  if args.plan then
    replan(trigger, args.plan)
  end
  if args.rewind then
    rewind(trigger)
  end
  if args.restart and not trigger.ended then
    restart(trigger, args.restart)
  end
  triggers.changed(trigger)
  return {}
end
