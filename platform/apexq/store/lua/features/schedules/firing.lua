-- What happens when a trigger's fire time comes. The beat has worked out the times.

local call = require('runtime.call')
local db = require('runtime.db')
local deadlines = require('features.schedules.deadlines')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local pressure = require('runtime.pressure')
local runs = require('features.schedules.runs')
local steps = require('core.steps')
local triggers = require('features.schedules.triggers')
local unsent = require('features.schedules.unsent')

key.define_records({'fires'}) -- how many there have been, and how late the last one and all were

local firing = {}

local TOTALS = {fires = 'number'}

local function fire_totals()
  return db.record(TOTALS, key.fires) or {fires = 0, lateness = 0, lateness_total = 0}
end

local function count_fire(trigger, time)
  trigger.previous = math.max(time, trigger.previous or 0)
  trigger.times_triggered = (trigger.times_triggered or 0) + 1
  local totals = db.put(fire_totals(), key.fires)
  totals.lateness = call.now - math.max(time, trigger.unblocked or 0)
  totals.fires, totals.lateness_total = totals.fires + 1, totals.lateness_total + totals.lateness
end

-- Returns the id of the job that it made.
local function run(trigger, arguments, fire)
  local job_id = 'job_' .. redis.sha1hex(trigger.id .. db.as_text(fire.time)):sub(1, 20)
  local may_have_fired = fire.time <= math.max(trigger.previous or 0, trigger.latest or 0)
  if may_have_fired and (jobs.get(job_id) or history.has_fired_for(trigger.name, fire.time)) then
    return nil -- it was backfilled or rescheduled, or the clock was set back
  end
  count_fire(trigger, fire.time)
  if trigger.celery then
    for _, message in ipairs(fire.messages or {}) do
      db.write('LPUSH', message.list, message.body)
    end
    if not fire.messages then
      unsent.add(trigger, arguments, fire.time)
    end
    history.append(trigger.name, {scheduled_for = fire.time, ended = call.now})
    history.clear_verdict(trigger.name)
    return nil
  end
  local job, step = triggers.create_job(trigger, arguments, job_id, fire.time)
  runs.begin(trigger.name, job)
  steps.admit(job, step)
  return job_id
end

-- The mark that memory must be below. On a full Redis, only a trigger with nothing under way fires.
local function memory_mark(trigger, fire)
  if pressure.mark() < pressure.FULL then
    return pressure.FULL
  end
  local message = fire.messages and fire.messages[1]
  local is_busy = history.has_open_run(trigger.name) or message and db.exists(message.list)
  return is_busy and pressure.FULL or pressure.BRIMMING
end

local function may_have_run_before_a_restore(time)
  return time <= (call.state.restored_at or 0) and call.state.restored_at <= call.now
end

-- Why the fire's own time is not to run, if it is not.
local function reason_to_skip(trigger, fire)
  if may_have_run_before_a_restore(fire.time) then
    return 'restore'
  end
  local overlaps = triggers.overlap(trigger) ~= 'allow' and history.has_open_run(trigger.name)
    or trigger.celery and not fire.messages and unsent.has(trigger)
  return overlaps and 'overlap' or nil
end

local function note_missed(trigger, fire, skipped_for)
  if fire.missed then
    local reason = may_have_run_before_a_restore(trigger.next) and 'restore'
      or trigger.unblocked and trigger.waited_for or 'outage'
    triggers.miss(trigger, fire.missed, fire.last_missed, reason)
  end
  if skipped_for then
    triggers.miss(trigger, 1, fire.time, skipped_for)
  end
  -- A frequent schedule skips overlaps as a matter of course.
  local is_routine = skipped_for == 'overlap' and (fire.next or math.huge) - fire.time < call.HOUR
  if (skipped_for or not fire.time) and not is_routine and (fire.time or fire.last_missed) then
    history.flag_missed(trigger.name, fire.time or fire.last_missed)
  end
end

-- Moves a trigger past one fire, unless that must wait. Returns the id of any job that it made.
function firing.advance(trigger, arguments, fire)
  trigger.owed_until = fire.owed_until or trigger.owed_until
  trigger.first_asked = fire.first_asked or trigger.first_asked
  local skipped_for = fire.time and reason_to_skip(trigger, fire)
  if skipped_for == 'overlap' and triggers.overlap(trigger) == 'wait' and not trigger.celery then
    trigger.blocked, trigger.waited_for = true, 'overlap'
    return nil
  elseif fire.time and not skipped_for then
    pressure.measure(#arguments + pressure.BYTES_PER_JOB)
    local mark = memory_mark(trigger, fire)
    if pressure.mark() >= mark then
      trigger.blocked, trigger.waited_for, trigger.memory_mark = true, 'memory', mark
      return nil
    end
  end
  note_missed(trigger, fire, skipped_for)
  if trigger.finish_within then
    deadlines.watch(trigger, fire.last_missed)
    deadlines.watch(trigger, fire.time)
  end
  local job_id = fire.time and not skipped_for and run(trigger, arguments, fire) or nil
  trigger.next, trigger.unblocked, trigger.waited_for = fire.next, nil, nil
  return job_id
end

hooks.on('health', function(health)
  local totals = fire_totals()
  health.fires, health.lateness, health.lateness_total =
    totals.fires, totals.lateness, totals.lateness_total
end)

return firing
