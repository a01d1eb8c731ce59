-- The history of a trigger's runs. It is kept under the trigger's name, so it outlasts a trigger
-- that is replaced, or that aborts itself and schedules itself again.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local ok_times = require('features.schedules.ok_times')
local rebuild = require('core.rebuild')

key.define_records({
  'runs:', -- <trigger name> hash: number -> Run; history -> History; ok, backfilled -> OkTimes
})
key.define_indexes({
  'open_jobs:', -- <trigger name> zset: the job ids of its open runs, by fire time
  'overlapping_times:', -- <trigger name> the same for jobs that wait to begin a run
  'failing', -- zset: trigger name by the fire time of its latest run, if that was not ok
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
local RUN = {scheduled_for = 'number'}

---@class History
---@field last integer the number of the latest run
---@field succeeded? integer when a run last ended ok
---@field judged? integer the latest fire time whose run has ended
---@field is_failing? true that run was not ok
local HISTORY = {last = 'number'}

local history = {}

local RUNS_KEPT = 100

---@return History
function history.of(name)
  return db.record(HISTORY, key.runs .. name, 'history') or {last = 0}
end

---@return Run?
function history.run(name, number)
  return db.record(RUN, key.runs .. name, number .. '')
end

function history.has_open_run(name)
  return db.exists(key.open_jobs .. name)
end

function history.latest(name, count)
  local found, last = {}, history.of(name).last
  for number = last, last - math.min(count, last, RUNS_KEPT) + 1, -1 do
    found[#found + 1] = history.run(name, number)
  end
  return found
end

-- A run that is too old for the history stays for as long as it may yet become ok.
function history.drop_if_over(name, number)
  local run = number <= history.of(name).last - RUNS_KEPT and history.run(name, number)
  if run and (run.is_final or (run.open or 0) + (run.not_ok or 0) == 0) then
    db.put(nil, key.runs .. name, number .. '')
  end
end

-- Returns the run's number.
function history.append(name, run)
  local kept = db.put(history.of(name), key.runs .. name, 'history')
  kept.last = kept.last + 1
  db.put(run, key.runs .. name, kept.last .. '')
  if kept.last > RUNS_KEPT then
    history.drop_if_over(name, kept.last - RUNS_KEPT)
  end
  return kept.last
end

-- Times missed in a row share one entry, or they would push the real runs out of the history.
function history.add_missed(name, times, latest)
  local last = history.run(name, history.of(name).last)
  if last and last.missed then
    last.scheduled_for, last.missed = latest, last.missed + times
  else
    history.append(name, {scheduled_for = latest, missed = times})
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

function history.has_fired_for(name, time)
  for _, run in ipairs(history.latest(name, RUNS_KEPT)) do
    if run.scheduled_for == time and not run.missed then
      return true
    end
  end
  return history.settled_from(name, time)(time)
end

function history.set_failing(name, is_failing)
  local kept = history.of(name)
  if is_failing then
    db.write('ZADD', key.failing, kept.judged, name)
  elseif kept.is_failing then
    db.write('ZREM', key.failing, name)
  end
  kept.is_failing = is_failing or nil
end

-- For a run that has ended. Only the run of the latest fire time decides if the trigger is failing.
function history.judge(name, run, is_failing)
  local kept = history.of(name)
  if run.scheduled_for >= (kept.judged or 0) or kept.judged > call.now then
    kept.judged = run.scheduled_for
    history.set_failing(name, is_failing)
  end
end

function history.forget(name)
  db.write('ZREM', key.failing, name)
  db.delete(key.runs .. name)
end

-- Takes out the times that were missed only by a clock that was ahead. Returns how many.
function history.rewind(name)
  local kept, missed = history.of(name), 0
  kept.succeeded = kept.succeeded and math.min(kept.succeeded, call.now)
  for number = math.max(kept.last - RUNS_KEPT, 0) + 1, kept.last do
    local run = history.run(name, number)
    if run and run.missed and run.scheduled_for > call.now then
      missed = missed + run.missed
      db.put(nil, key.runs .. name, number .. '')
    end
  end
  return missed
end

rebuild.index_with('runs', function(name)
  history.set_failing(name, history.of(name).is_failing)
end)

return history
