-- The history of a trigger's runs. It is kept under the trigger's name, so it outlasts a trigger
-- that is replaced, or that aborts itself and schedules itself again.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local ok_times = require('features.schedules.ok_times')

key.define_records({
  'runs:', -- <trigger name> hash: number -> Run; history -> History; ok, backfilled -> OkTimes
})
key.define_indexes({
  'open_jobs:', -- <trigger name> zset: the job ids of its open runs, by fire time
  'overlapping_times:', -- <trigger name> the same for jobs that wait to begin a run
  'failing', -- zset: trigger name by its latest fire time, if that was missed or not ok
})

---@class Run
---@field scheduled_for integer
---@field job_id? string
---@field open? integer how many of its jobs have not ended
---@field not_ok? integer
---@field culprits? string[] the ids of the first few that are not ok
---@field ended? integer
---@field is_final? true a job that kept it from being ok has been deleted
---@field missed? integer in place of a run: so many fire times in a row were missed
---@field reason? 'outage'|'overlap'|'memory'|'pause'|'restore' why they were
local RUN = {scheduled_for = 'number'}

---@class History
---@field last integer the number of the run that began last
---@field newest? integer that of the run with the latest fire time, if a backfill has come after it
---@field succeeded? integer when the run of the latest fire time last ended ok
---@field judged? integer the latest fire time whose run has ended
---@field is_failing? true that run was not ok
---@field missed? integer a fire time that was missed, until a run for it or a later time has ended
local HISTORY = {last = 'number'}

local history = {}

local RUNS_KEPT = 100

---@return History
function history.of(name)
  return db.record(HISTORY, key.runs .. name, 'history') or {last = 0}
end

---@return Run?
function history.run(name, number)
  return db.record(RUN, key.runs .. name, db.as_text(number))
end

function history.has_open_run(name)
  return db.exists(key.open_jobs .. name)
end

-- The runs that are kept, from the latest fire time back. Of two for one time, the later is first.
function history.latest(name, count)
  local kept, found, numbers = history.of(name), {}, {}
  local first = math.max(kept.last - RUNS_KEPT, 0) + 1
  local function add(number)
    local run = history.run(name, number)
    if run then
      found[#found + 1], numbers[run] = run, number
    end
  end
  for number = first, kept.last do
    add(number)
  end
  if kept.newest and kept.newest < first then
    add(kept.newest)
  end
  table.sort(found, function(a, b)
    return a.scheduled_for > b.scheduled_for
      or a.scheduled_for == b.scheduled_for and numbers[a] > numbers[b]
  end)
  return {unpack(found, 1, math.min(count, #found))}
end

-- A run that is too old for the history stays for as long as it may yet become ok.
function history.drop_if_over(name, number)
  local kept = history.of(name)
  local is_too_old = number <= kept.last - RUNS_KEPT and number ~= kept.newest
  local run = is_too_old and history.run(name, number)
  if run and (run.is_final or (run.open or 0) + (run.not_ok or 0) == 0) then
    db.put(nil, key.runs .. name, db.as_text(number))
  end
end

-- The history, for a script that is about to change it.
---@return History
function history.change(name)
  return db.put(history.of(name), key.runs .. name, 'history')
end

-- However long a backfill is, it must not push the latest fire time out of the history.
local function keep_the_newest(name, kept, time)
  local number = kept.newest or kept.last
  local newest = history.run(name, number)
  kept.newest = newest and newest.scheduled_for > time and number or nil
  if number ~= kept.last then
    history.drop_if_over(name, number)
  end
end

-- Returns the run's number.
function history.append(name, run)
  local kept = history.change(name)
  if kept.last > 0 then
    keep_the_newest(name, kept, run.scheduled_for)
  end
  kept.last = kept.last + 1
  db.put(run, key.runs .. name, db.as_text(kept.last))
  if kept.last > RUNS_KEPT then
    history.drop_if_over(name, kept.last - RUNS_KEPT)
  end
  return kept.last
end

-- Times missed in a row share one entry, or they would push the real runs out of the history.
function history.add_missed(name, times, latest, reason)
  local last = history.run(name, history.of(name).last)
  if last and last.missed and last.reason == reason then
    last.scheduled_for, last.missed = latest, last.missed + times
  else
    history.append(name, {scheduled_for = latest, missed = times, reason = reason})
  end
end

-- Returns a function that says whether a fire time has a run that is ok, open or waiting to begin.
-- If that is not known as far back as `since`, it also returns a refusal.
function history.settled_from(name, since)
  local known = ok_times.of(name)
  local function is_settled(time)
    return ok_times.has(known, time) or db.read('ZCOUNT', key.open_jobs .. name, time, time) > 0
      or db.read('ZCOUNT', key.overlapping_times .. name, time, time) > 0
  end
  if since < (known.since or 0) then
    return is_settled, {refused = 'forgotten', name = name, since = known.since}
  end
  return is_settled
end

---@return Run?
function history.run_for(name, time)
  for _, run in ipairs(history.latest(name, RUNS_KEPT + 1)) do
    if run.scheduled_for == time and not run.missed then
      return run
    end
  end
end

function history.has_fired_for(name, time)
  return history.run_for(name, time) ~= nil or history.settled_from(name, time)(time)
end

local function index(name, kept)
  if kept.missed or kept.is_failing then
    db.write('ZADD', key.failing, kept.missed or kept.judged, name)
  else
    db.write('ZREM', key.failing, name)
  end
end

local function set_verdict(name, kept, is_failing, missed)
  local was_listed = kept.is_failing or kept.missed
  kept.is_failing, kept.missed = is_failing or nil, missed
  if was_listed or is_failing or missed then
    index(name, kept)
  end
end

-- For a run that has ended. Only the run of the latest fire time says how the trigger is doing.
-- True if this is that run.
function history.judge(name, run, is_failing)
  local kept, time = history.of(name), run.scheduled_for
  if time >= (kept.judged or 0) or kept.judged > call.now then
    kept.judged = time
    set_verdict(name, kept, is_failing, (kept.missed or 0) > time and kept.missed or nil)
    return true
  end
end

-- Asks for an operator's attention, as a failed run does.
function history.flag_missed(name, time)
  local kept = history.of(name)
  if time > (kept.judged or 0) then
    set_verdict(name, kept, kept.is_failing, time)
  end
end

function history.clear_verdict(name)
  set_verdict(name, history.of(name))
end

-- The run, or the missed time, because of which the trigger needs attention.
---@return Run?
function history.trouble(name)
  local kept = history.of(name)
  local time = kept.missed or kept.is_failing and kept.judged
  for _, run in ipairs(time and history.latest(name, RUNS_KEPT + 1) or {}) do
    if run.scheduled_for >= time and (run.missed and kept.missed or (run.not_ok or 0) > 0) then
      return run
    end
  end
  return time and {scheduled_for = time, missed = kept.missed and 1, not_ok = 1} or nil
end

function history.forget(name)
  db.write('ZREM', key.failing, name)
  db.delete(key.runs .. name)
end

-- Takes out the times that were missed only by a clock that was ahead. Returns how many.
function history.rewind(name)
  local kept, missed = history.of(name), 0
  kept.succeeded = kept.succeeded and math.min(kept.succeeded, call.now)
  if (kept.missed or 0) > call.now then
    set_verdict(name, kept, kept.is_failing)
  end
  for number = math.max(kept.last - RUNS_KEPT, 0) + 1, kept.last do
    local run = history.run(name, number)
    if run and run.missed and run.scheduled_for > call.now then
      missed = missed + run.missed
      db.put(nil, key.runs .. name, db.as_text(number))
    end
  end
  return missed
end

function history.reindex(name)
  index(name, history.of(name))
end

return history
