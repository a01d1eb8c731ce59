-- What happens when a trigger's fire time comes. The beat has worked out the times.

local call = require('runtime.call')
local db = require('runtime.db')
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

local function fire_totals()
  return db.record({fires = 'number'}, key.fires) or {fires = 0, lateness = 0, lateness_total = 0}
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

-- Moves a trigger past one fire, unless that must wait. Returns the id of any job that it made.
function firing.advance(trigger, arguments, fire)
  trigger.owed_until = fire.owed_until or trigger.owed_until
  trigger.first_asked = fire.first_asked or trigger.first_asked
  local policy = triggers.overlap(trigger)
  local overlaps = fire.time and policy ~= 'allow' and history.has_open_run(trigger.name)
  if overlaps and policy == 'wait' then
    trigger.blocked = true
    return nil
  end
  overlaps = overlaps or fire.time and trigger.celery and not fire.messages and unsent.has(trigger)
  if fire.time and not overlaps then
    pressure.measure(#arguments + pressure.BYTES_PER_JOB)
    local mark = memory_mark(trigger, fire)
    if pressure.mark() >= mark then
      trigger.blocked, trigger.memory_mark = true, mark
      return nil
    end
  end
  if fire.missed then
    triggers.miss(trigger, fire.missed, fire.last_missed)
  end
  if overlaps then
    triggers.miss(trigger, 1, fire.time)
  end
  local job_id = fire.time and not overlaps and run(trigger, arguments, fire) or nil
  trigger.next, trigger.unblocked = fire.next, nil
  return job_id
end

hooks.on('health', function(health)
  local totals = fire_totals()
  health.fires, health.lateness, health.lateness_total =
    totals.fires, totals.lateness, totals.lateness_total
end)

return firing
