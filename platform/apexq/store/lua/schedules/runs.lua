-- Runs: a fired job and all that it starts without a delay. They are filed under the trigger's
-- name, so they outlast a trigger that is replaced, or that aborts and schedules itself.

local runs = ...
local call = require('runtime.call')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local ok_times = require('schedules.ok_times')
local overlap = require('waits.overlap')
local shapes = require('shapes')
local triggers = require('schedules.triggers')

local RUNS_KEPT, CULPRITS_KEPT = 100, 5

function runs.is_open(name)
  return db.memo[key.open_jobs .. name] or db.read('EXISTS', key.open_jobs .. name) == 1
end

---@return History
local function history(name)
  return db.record(shapes.history, key.runs .. name, 'history') or {last = 0}
end

---@return Run?
local function numbered(name, number)
  return db.record(shapes.run, key.runs .. name, db.as_text(number))
end

function runs.last_success(name)
  return history(name).succeeded
end

function runs.latest(name, count)
  local found, last = {}, history(name).last
  for number = last, last - math.min(count, last, RUNS_KEPT) + 1, -1 do
    found[#found + 1] = numbered(name, number)
  end
  return found
end

-- One that is too old for the history stays for as long as it may yet become ok.
local function drop_if_over(name, number)
  local run = number <= history(name).last - RUNS_KEPT and numbered(name, number)
  if run and (run.is_final or (run.open or 0) + (run.not_ok or 0) == 0) then
    db.put(nil, key.runs .. name, number)
  end
end

function runs.append(name, run)
  local kept = db.put(history(name), key.runs .. name, 'history')
  kept.last = kept.last + 1
  db.put(run, key.runs .. name, db.as_text(kept.last))
  if kept.last > RUNS_KEPT then
    drop_if_over(name, kept.last - RUNS_KEPT)
  end
  return kept.last
end

-- Times missed in a row share one entry, or they would push the real runs out of the history.
function runs.record_missed(name, times, latest)
  local last = numbered(name, history(name).last)
  if last and last.missed then
    last.scheduled_for, last.missed = latest, last.missed + times
  else
    runs.append(name, {scheduled_for = latest, missed = times})
  end
end

-- A function that says whether a time has an ok or open run, and a refusal if that is not known
-- as far back as `since`.
function runs.settled_from(name, since)
  local known = ok_times.of(name)
  return function(time)
    return ok_times.has(known, time) or db.read('ZCOUNT', key.open_jobs .. name, time, time) > 0
      or db.read('ZCOUNT', key.overlapping_times .. name, time, time) > 0
  end, since < (known.since or 0) and {refused = 'forgotten', name = name, since = known.since}
    or nil
end

function runs.has_fired_for(name, time)
  for _, run in ipairs(runs.latest(name, RUNS_KEPT)) do
    if run.scheduled_for == time and not run.missed then
      return true
    end
  end
  return runs.settled_from(name, time)(time)
end

-- Takes out the times that were missed only by a clock that was ahead. Returns how many.
function runs.rewind(name)
  local kept, missed = history(name), 0
  kept.succeeded = kept.succeeded and math.min(kept.succeeded, call.now)
  for number = math.max(kept.last - RUNS_KEPT, 0) + 1, kept.last do
    local run = numbered(name, number)
    if run and run.missed and run.scheduled_for > call.now then
      missed = missed + run.missed
      db.put(nil, key.runs .. name, number)
    end
  end
  return missed
end

-- Nil once it has been dropped.
local function run_of(job)
  local run = numbered(job.run.name, job.run.number)
  return run and run.open and run.scheduled_for == job.run.scheduled_for and run or nil
end

function runs.dismiss_failure(name)
  history(name).is_failing = nil
  db.write('ZREM', key.failing, name)
end

-- For a name that now stands for another job.
function runs.forget_all(name)
  if not runs.is_open(name) then
    runs.dismiss_failure(name)
    db.put(nil, key.runs .. name, 'history')
    db.write('DEL', key.runs .. name)
  end
end

-- A trigger is failing if the run for its latest time was not ok.
function runs.judge(name, run)
  local kept = history(name)
  if run.scheduled_for < (kept.judged or 0) and kept.judged <= call.now then
    return
  end
  kept.judged = run.scheduled_for
  if run.not_ok > 0 and not triggers.is_deleted(name) then
    kept.is_failing = true
    db.write('ZADD', key.failing, run.ended, name)
  elseif kept.is_failing then
    runs.dismiss_failure(name)
  end
end

local function note_culprit(run, job, is_one)
  local others = {}
  for _, id in ipairs(run.culprits or {}) do
    others[#others + 1] = id ~= job.id and id or nil
  end
  others[#others + 1] = is_one and #others < CULPRITS_KEPT and job.id or nil
  run.culprits = others[1] and others
end

local function update(job, open, not_ok)
  local run = run_of(job)
  if run then
    run.open, run.not_ok = run.open + open, run.not_ok + not_ok
    run.ended = run.open == 0 and call.now or nil
    if not_ok ~= 0 then
      note_culprit(run, job, not_ok > 0)
    end
    if run.ended then
      runs.judge(job.run.name, run)
    end
    if run.ended and run.not_ok == 0 then
      history(job.run.name).succeeded = call.now
      ok_times.note(job.run.name, run.scheduled_for)
      drop_if_over(job.run.name, job.run.number)
    end
  end
end

function runs.file_as_open(job)
  local open_jobs = key.open_jobs .. job.run.name
  db.memo[open_jobs] = true
  db.write('ZADD', open_jobs, db.as_text(job.run.scheduled_for), job.id)
  db.put(job.run, key.run_of, job.id)
end

---@param run? RunRef
function runs.join(job, run)
  if run then
    job.run = run
    runs.file_as_open(job)
    update(job, 1, 0)
  end
end

function runs.begin(name, job)
  local run = {scheduled_for = job.scheduled_for, job_id = job.id, open = 1, not_ok = 0}
  job.run = {name = name, number = runs.append(name, run), scheduled_for = run.scheduled_for}
  runs.file_as_open(job)
end

-- A job that is retried reopens its run, and can still make it ok.
function runs.rejoin(job)
  if job.run then
    runs.file_as_open(job)
    update(job, 1, -1)
  end
end

-- Whether another run has taken the place of this job's.
function runs.was_backfilled(job)
  local name, run = job.run and job.run.name or job.requested_of, job.run and run_of(job)
  local time = (job.run or job).scheduled_for
  return name and not (run and not run.ended)
    and ok_times.has(ok_times.of(name, 'backfilled'), time) and runs.settled_from(name, time)(time)
end

function runs.would_overlap(job)
  local trigger, run = triggers.live(job.run.name), run_of(job)
  local is_still_open = run and not run.ended
  return trigger and triggers.overlap(trigger) ~= 'allow' and not is_still_open
    and runs.is_open(trigger.name)
end

-- A run that was asked for by hand goes before the trigger's own next one.
local function let_the_next_begin(name)
  overlap.release(name)
  if not runs.is_open(name) then
    triggers.run_ended(name)
  end
end

function runs.leave(job)
  if job.run then
    local name = job.run.name
    db.write('ZREM', key.open_jobs .. name, job.id)
    db.put(nil, key.run_of, job.id)
    update(job, -1, jobs.is_ok(job) and 0 or 1)
    db.afterwards('run:' .. name, let_the_next_begin, name)
  end
end

-- Told when a job is deleted.
function runs.forget(job)
  local run = job.run and not jobs.is_ok(job) and run_of(job)
  if run then
    run.is_final = true
    drop_if_over(job.run.name, job.run.number)
  end
end
