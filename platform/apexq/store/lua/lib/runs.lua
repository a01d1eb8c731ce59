-- Runs: a fired job and all that it starts without a delay. They are filed under the trigger's
-- name, so they outlast a trigger that is replaced, or that aborts and schedules itself.

local RUNS_KEPT = 100

function runs.is_open(name)
  return call('EXISTS', key.running .. name) == 1
end

local function save(name, number, run)
  call('HSET', key.runs .. name, number, encode(run))
end

local function load(name, number)
  local stored = number and call('HGET', key.runs .. name, number)
  return stored and decode(stored)
end

function runs.latest(name, count)
  local found, last = {}, tonumber(call('HGET', key.runs .. name, 'last')) or 0
  for i = 1, math.min(count, last, RUNS_KEPT) do
    found[i] = load(name, last - i + 1)
  end
  return found
end

function runs.append(name, run)
  local number = call('HINCRBY', key.runs .. name, 'last', 1)
  save(name, number, run)
  if number > RUNS_KEPT then
    call('HDEL', key.runs .. name, number - RUNS_KEPT)
  end
  return number
end

-- Times missed in a row share one entry, or they would push the real runs out of the history.
function runs.record_missed(name, times, latest)
  local number = call('HGET', key.runs .. name, 'last')
  local last = load(name, number)
  if last and last.missed then
    save(name, number, {scheduled_for = latest, missed = last.missed + times})
  else
    runs.append(name, {scheduled_for = latest, missed = times})
  end
end

function runs.begin(name, job)
  local run = {scheduled_for = job.scheduled_for, job_id = job.id, open = 1, not_ok = 0}
  job.run = {name = name, number = runs.append(name, run)}
  call('SADD', key.running .. name, job.id)
end

-- Nil once it has left the history.
local function run_of(job)
  local run = load(job.run.name, job.run.number)
  return run and run.scheduled_for == job.scheduled_for and run or nil
end

local function update(job, open, not_ok)
  local name, run = job.run.name, run_of(job)
  if run then
    run.open, run.not_ok = run.open + open, run.not_ok + not_ok
    run.ended = run.open == 0 and now or nil
    save(name, job.run.number, run)
    if run.ended and run.not_ok == 0 then
      call('HSET', key.runs .. name, 'succeeded', now)
    end
  end
end

function runs.join(job, run)
  if run then
    job.run = run
    call('SADD', key.running .. run.name, job.id)
    update(job, 1, 0)
  end
end

function runs.would_overlap(job)
  local trigger, run = triggers.live(job.run.name), run_of(job)
  local is_still_open = run and not run.ended
  return trigger and trigger.overlap ~= 'allow' and not is_still_open and runs.is_open(trigger.name)
end

-- A job that is retried reopens its run, and can still make it ok.
function runs.rejoin(job)
  if job.run then
    call('SADD', key.running .. job.run.name, job.id)
    update(job, 1, -1)
  end
end

function runs.leave(job)
  if not job.run then
    return
  end
  local name = job.run.name
  call('SREM', key.running .. name, job.id)
  update(job, -1, jobs.is_ok(job) and 0 or 1)
  if runs.is_open(name) then
    return
  end
  local requested = call('LPOP', key.requested .. name)
  if requested then
    requested = jobs.get(requested)
    runs.begin(name, requested)
    steps.admit(requested, steps.only(requested))
  else
    triggers.run_ended(name)
  end
end
