-- The calls that a transaction or a step is made of: enqueue, schedule and abort.
--
-- `check` changes nothing. It notes in `seen` what the call would change, so that later calls of
-- the same transaction are checked against that:
--   id:<id>        the name or unique key that this new job or trigger holds, or else true
--   name:<name>    who holds the trigger name, or false once it is given up
--   unique:<key>   the same for a unique key
--   scheduled      how many triggers there would be

local calls = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local errors = require('jobs.errors')
local jobs = require('jobs.jobs')
local runs = require('schedules.runs')
local stages = require('jobs.stages')
local state = require('runtime.state')
local steps = require('jobs.steps')
local triggers = require('schedules.triggers')
local unique = require('jobs.unique')

local check, apply = {}, {}

local function holder(seen, subject, stored)
  if seen[subject] == nil then
    return stored
  end
  return seen[subject]
end

local function scheduled_jobs(seen)
  return seen.scheduled or counters.get().scheduled_jobs
end

function check.enqueue(request, seen)
  local own = 'id:' .. request.id
  if seen[own] or jobs.get(request.id) then
    request.is_repeat = true
    return nil
  end
  local subject = request.unique and 'unique:' .. request.unique
  if subject then
    local duplicate = holder(seen, subject, unique.holder(request.unique))
    if duplicate then
      return {refused = 'duplicate', id = duplicate, name = request.job.name}
    end
    seen[subject] = request.id
  end
  seen[own] = subject or true
end

function check.schedule(request, seen)
  if triggers.get(request.id) then
    request.is_repeat = true
    return nil
  end
  local subject, live = 'name:' .. request.name, triggers.live(request.name)
  local taken = holder(seen, subject, live and live.id)
  if taken and (not request.replace or live and live.declared) then
    return {refused = 'name', name = request.name, declared = live and live.declared ~= nil}
  end
  local scheduled = scheduled_jobs(seen) + (taken and 0 or 1)
  if not taken and scheduled > state.limit('scheduled_jobs') then
    return {refused = 'scheduled_jobs', limit = state.limit('scheduled_jobs')}
  end
  seen[subject], seen['id:' .. request.id], seen.scheduled = request.id, subject, scheduled
end

function check.abort(request, seen)
  local subject = seen['id:' .. request.id]
  if not subject then
    local job, trigger = jobs.get(request.id), triggers.get(request.id)
    if not (job or trigger) then
      return {refused = 'unknown', id = request.id}
    elseif trigger and trigger.declared and not trigger.ended then
      return {refused = 'declared', name = trigger.name}
    elseif trigger and not trigger.ended then
      subject = 'name:' .. trigger.name
    elseif job and job.unique and jobs.step_state(job) ~= 'running'
      and unique.holder(job.unique) == job.id then
      subject = 'unique:' .. job.unique
    end
  end
  if type(subject) == 'string' and holder(seen, subject, request.id) == request.id then
    seen[subject] = false
    if subject:find('^name:') then
      seen.scheduled = scheduled_jobs(seen) - 1
    end
  end
end

-- A refusal, or nil.
function calls.check(request, seen)
  return check[request.op](request, seen)
end

function calls.due(request)
  local after_delay = call.now + (request.delay or 0)
  return request.at and math.max(request.at, after_delay) or after_delay
end

local function create_job(request, parent, due)
  local origin = parent and jobs.lineage(parent) or {}
  if request.expires_at or request.expires_in then
    origin.expires = request.expires_at or due + request.expires_in
  end
  if request.headers then
    origin.headers = request.headers
  end
  if request.unique then
    origin.unique, origin.unique_until = request.unique, request.unique_until
  end
  if request.max_depth then
    origin.max_depth = math.min(request.max_depth, origin.max_depth or math.huge)
  end
  local job, step = jobs.create(request.id, request.job, request.args, origin, due)
  if request.stage then
    stages.join(job, request.stage, request.new_stage)
  end
  return job, step
end

function apply.enqueue(request, parent)
  local due = calls.due(request)
  local job, step = create_job(request, parent, due)
  unique.take(job)
  if due > call.now and not request.awaits then -- the rest of a chain waits for its first stage
    step.due, step.since = due, request.delay and call.now
  elseif due <= call.now and parent then
    runs.join(job, (parent.step or parent.chunks) and parent.run)
  end
  steps.admit(job, step)
end

function apply.schedule(request)
  triggers.create(request, triggers.live(request.name))
end

function apply.abort(request)
  local job, trigger = jobs.get(request.id), triggers.get(request.id)
  if trigger then
    triggers.delete(trigger)
  elseif job then
    jobs.abort(job, request.reason)
  end
end

function calls.apply(request, parent)
  if not request.is_repeat then
    apply[request.op](request, parent)
  end
end

local function record_conflict(job, step, request)
  local message = "The name '%s' was taken while the step ran, so its schedule was not made. "
    .. 'Retry the job to go on: that makes the schedule if the name is free by then.'
  local conflict = {
    type = 'DuplicateName', message = message:format(request.name),
    chunk = step.chunk, call = request,
  }
  errors.add_to_count(job, 1)
  job.conflicts = job.conflicts or {}
  table.insert(job.conflicts, errors.record(job, step.kind, conflict))
end

-- For calls that were accepted earlier, in a step or a database's transaction. No limit refuses
-- them now, and a conflict that has arisen since leaves a record.
function calls.apply_accepted(requests, steps_job, step)
  for _, request in ipairs(requests) do
    local parent = steps_job or request.parent and jobs.get(request.parent)
    local refusal = calls.check(request, {}) or {}
    if refusal.refused == 'duplicate' then
      local note = ('Not run: it duplicates %s.'):format(refusal.id)
      jobs.conclude(create_job(request, parent, call.now), 'Aborted', note)
    elseif refusal.refused == 'name' then
      record_conflict(parent, step, request)
    else
      calls.apply(request, parent)
    end
  end
end

-- On a retry: makes the schedules whose names have come free, and gives up the others.
function calls.settle_conflicts(job)
  for _, number in ipairs(job.conflicts or {}) do
    local request = (errors.between(job, number, number) or {}).call
    if request and (calls.check(request, {}) or {}).refused ~= 'name' then
      calls.apply(request)
    else
      job.gave_up_schedule = true
    end
    errors.remove(job, number)
    errors.add_to_count(job, -1)
  end
  job.conflicts = nil
end
