-- A *run* is a fired job and everything that it starts without a delay. It ends with the last of
-- those jobs, and is ok if they all are.

local call = require('runtime.call')
local calls = require('core.calls')
local db = require('runtime.db')
local deadlines = require('features.schedules.deadlines')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local ok_times = require('features.schedules.ok_times')
local triggers = require('features.schedules.triggers')

key.define_indexes({'run_of'}) -- hash: open job's id -> RunRef, in case the job's record is lost

---@class RunRef
---@field name string its trigger's
---@field number integer
---@field scheduled_for integer
local RUN_REF = {name = 'string', number = 'number'}

---@class Job Its descendants inherit these.
---@field trigger? string
---@field trigger_name? string
---@field scheduled_for? integer
---@field zone? string

local runs = {}

local CULPRITS_KEPT = 5

-- Nil once the run has been dropped from the history.
local function run_of(job)
  local run = history.run(job.run.name, job.run.number)
  return run and run.open and run.scheduled_for == job.run.scheduled_for and run or nil
end

local function note_culprit(run, job, is_one)
  local others = {}
  for _, id in ipairs(run.culprits or {}) do
    others[#others + 1] = id ~= job.id and id or nil
  end
  others[#others + 1] = is_one and #others < CULPRITS_KEPT and job.id or nil
  run.culprits = others[1] and others
end

-- Adds to the run's numbers of jobs that are open, and that are not ok.
local function count(job, open, not_ok)
  local run, name = run_of(job), job.run.name
  if not run then
    return
  end
  run.open, run.not_ok = run.open + open, run.not_ok + not_ok
  run.ended = run.open == 0 and call.now or nil
  if not_ok ~= 0 then
    note_culprit(run, job, not_ok > 0)
  end
  local is_latest = run.ended
    and history.judge(name, run, run.not_ok > 0 and not triggers.is_deleted(name))
  if run.ended and run.not_ok == 0 then
    if is_latest then
      history.of(name).succeeded = call.now
    end
    deadlines.note_ok(name, run.scheduled_for)
    ok_times.note(name, run.scheduled_for)
    history.drop_if_over(name, job.run.number)
  end
end

local function index_as_open(job)
  db.write('ZADD', key.open_jobs .. job.run.name, db.as_text(job.run.scheduled_for), job.id)
  db.put(job.run, key.run_of, job.id)
end

-- Makes a fired job the first of a new run.
function runs.begin(name, job)
  local run = {scheduled_for = job.scheduled_for, job_id = job.id, open = 1, not_ok = 0}
  job.run = {name = name, number = history.append(name, run), scheduled_for = run.scheduled_for}
  index_as_open(job)
end

hooks.on('created', function(job, request, parent)
  local is_parent_open = parent and parent.run and (parent.step or parent.chunks)
  if is_parent_open and not (job.free or request.is_refused) and calls.due(request) <= call.now then
    job.run = parent.run
  end
  if job.run then
    index_as_open(job)
    count(job, 1, 0)
  end
end)

hooks.on_with('run', 'closed', function(job)
  db.write('ZREM', key.open_jobs .. job.run.name, job.id)
  db.put(nil, key.run_of, job.id)
  count(job, -1, jobs.is_ok(job) and 0 or 1)
end)

-- A job that is retried reopens its run, and can still make it ok.
hooks.on_with('run', 'reopened', function(job)
  index_as_open(job)
  count(job, 1, -1)
end)

hooks.on('deleted', function(job)
  local run = job.run and not jobs.is_ok(job) and run_of(job)
  if run then
    run.is_final = true
    history.drop_if_over(job.run.name, job.run.number)
  end
end)

hooks.on_with('trigger', 'describe', function(job, _, claim)
  claim.trigger_id, claim.scheduled_for, claim.zone = job.trigger, job.scheduled_for, job.zone
end)

local function was_backfilled(name, time)
  local is_settled = history.settled_from(name, time)
  return ok_times.has(ok_times.of(name, 'backfilled'), time) and is_settled(time)
end

-- Reopening a run must not repeat a fire time, or overlap another run.
hooks.on('check_retry', function(job)
  local name, run = job.run and job.run.name or job.requested_of, job.run and run_of(job)
  if not name or run and not run.ended then
    return nil
  elseif not job.run and triggers.is_deleted(name) then
    return {refused = 'deleted', name = name}
  elseif was_backfilled(name, (job.run or job).scheduled_for) then
    return {refused = 'backfilled', id = job.id, name = name}
  end
  local trigger = job.run and triggers.live(name)
  if trigger and triggers.overlap(trigger) ~= 'allow' and history.has_open_run(name) then
    return {refused = 'overlap', id = job.id, name = name}
  end
end)

hooks.on('reindex', function(job)
  if job.run and (job.step or job.chunks or not job.ended) then
    index_as_open(job)
  end
end)

hooks.on('recall', function(job)
  job.run = db.record(RUN_REF, key.run_of, job.id)
end)

return runs
