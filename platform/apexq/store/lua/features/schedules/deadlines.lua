-- A trigger's `finish_within`: each fire time must have an ok run by its deadline.
--
-- A time is watched from when it becomes the trigger's next one. So it does not matter what then
-- keeps it from an ok run: a failure, a pause, an open run, or no beat at all.
--
-- A trigger that is paused or blocked keeps its next time, while later ones go by. Only Python can
-- work those out. So such a trigger stays due, and at each time the beat names the one to follow.

local call = require('runtime.call')
local db = require('runtime.db')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local ok_times = require('features.schedules.ok_times')
local timers = require('core.timers')

key.define_indexes({'overdue'}) -- zset: trigger name by the fire time that is overdue

---@class Trigger
---@field finish_within? integer
---@field watch_at? integer while it is paused or blocked: when the beat names a time to watch

---@class History
---@field watched? Watched[]
---@field checked? integer the latest fire time whose deadline has passed
---@field overdue? integer such a time, until a run for it or a later time has ended ok

---@class Watched
---@field time integer
---@field deadline integer
---@field trigger string its id
---@field job string its job's name

local deadlines = {}

-- A schedule that fails this often in a row is reported even if some times go unwatched.
local MOST_WATCHED = 100

local timer

local function index(name, kept)
  local earliest = math.huge
  for _, each in ipairs(kept.watched or {}) do
    earliest = math.min(earliest, each.deadline)
  end
  if kept.watched then
    timer.set(name, earliest)
  else
    timer.cancel(name)
  end
  if kept.overdue then
    db.write('ZADD', key.overdue, kept.overdue, name)
  else
    db.write('ZREM', key.overdue, name)
  end
end

-- Stops watching the times for which `is_over(watched)` is true, and returns them.
local function take(kept, is_over)
  local left, taken = {}, {}
  for _, each in ipairs(kept.watched or {}) do
    table.insert(is_over(each) and taken or left, each)
  end
  kept.watched = left[1] and left
  return taken
end

local function report(name, passed)
  local latest, others = passed[#passed], #passed > 1 and ', nor had earlier ones' or ''
  local run = history.run_for(name, latest.time) or {}
  local message = "The schedule '%s' had no ok run for its fire time within finish_within%s."
  hooks.run('alarm', {
    job_id = (run.culprits or {})[1] or run.job_id or latest.trigger, job = latest.job,
    phase = 'schedule', type = 'ScheduleOverdue', message = message:format(name, others),
    at = call.now, scheduled_for = latest.time,
  })
end

timer = timers.define('deadlines', function(name)
  local kept = history.of(name)
  local passed = take(kept, function(each) return each.deadline <= call.now end)
  if passed[1] then
    table.sort(passed, function(a, b) return a.time < b.time end)
    kept.checked = passed[#passed].time
    if not ok_times.has(ok_times.of(name), kept.checked) then -- or it ended late, and unnoticed
      kept.overdue = kept.checked
    end
    report(name, passed)
  end
  index(name, kept)
end)

-- Watches `time`, if one is given, in place of any time that has not come yet.
---@param trigger Trigger
function deadlines.watch(trigger, time)
  local kept = history.change(trigger.name)
  take(kept, function(each) return each.time > call.now or each.time == time end)
  local is_checked = time and time <= (kept.checked or 0)
  if time and not is_checked and #(kept.watched or {}) < MOST_WATCHED
    and not ok_times.has(ok_times.of(trigger.name), time) then
    kept.watched = kept.watched or {}
    table.insert(kept.watched, {
      time = time, deadline = time + trigger.finish_within,
      trigger = trigger.id, job = trigger.job.name,
    })
  end
  index(trigger.name, kept)
end

-- Call this after any change to a trigger that has `finish_within`.
---@param trigger Trigger
function deadlines.follow(trigger)
  local stands_still = (trigger.paused or trigger.blocked) and not (trigger.error or trigger.gap)
  trigger.watch_at = stands_still and trigger.next and math.max(trigger.next, call.now) or nil
  if not trigger.is_replaced then
    deadlines.watch(trigger, trigger.next)
  end
end

-- A time has gone by while the trigger was paused or blocked. `time` is the following one, if any.
---@param trigger Trigger
function deadlines.move_on(trigger, time)
  trigger.watch_at = time and time <= (trigger.end_at or math.huge) and time or nil
  deadlines.watch(trigger, trigger.watch_at)
end

function deadlines.note_ok(name, time)
  local kept = history.of(name)
  if kept.watched or kept.overdue then
    take(kept, function(each) return each.time == time and call.now <= each.deadline end)
    kept.overdue = (kept.overdue or 0) > time and kept.overdue or nil
    index(name, kept)
  end
end

-- For a trigger that is deleted, or no longer has `finish_within`.
function deadlines.forget(name)
  local kept = history.of(name)
  if kept.watched or kept.overdue then
    kept.watched, kept.overdue = nil, nil
    index(name, kept)
  end
end

-- Takes back what only a clock that was ahead has found.
function deadlines.rewind(name)
  local kept = history.of(name)
  if (kept.checked or 0) > call.now then
    kept.checked, kept.overdue = nil, nil
    index(name, kept)
  end
end

function deadlines.reindex(name)
  index(name, history.of(name))
end

return deadlines
