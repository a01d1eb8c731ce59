-- Finalizers and error handlers. Each runs as a job of its own that costs no quota, so it has the
-- same leases, retries and record as any other job.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local definitions = require('core.definitions')
local errors = require('core.errors')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local lifecycle = require('core.lifecycle')
local options = require('core.options')
local payloads = require('core.payloads')
local steps = require('core.steps')

---@class Job
---@field subject? string the job that it finalizes
---@field cause? Failure what ended that job
---@field last_fields? string|true a stateful job's fields as its failed attempt left them
---@field from_handler? true it is an error handler, or descends from one
---@field failures? integer how many failures in a row have led to it

-- Only what a user's handler or finalizer is told.
local function public(failure)
  return {
    job_id = failure.job_id, job = failure.job, phase = failure.phase, chunk = failure.chunk,
    type = failure.type, message = failure.message, traceback = failure.traceback, at = failure.at,
    type_path = failure.type_path, scheduled_for = failure.scheduled_for,
  }
end

---@param about? Job
local function create(about, definition, arguments, origin, has_failed)
  local seed = (about and about.id or '') .. db.as_text(counters.next_order())
  origin.free = true
  local job, step = lifecycle.create({
    id = 'job_' .. redis.sha1hex(seed):sub(1, 20), args = arguments, origin = origin,
    job = options.of(definition),
  }, about)
  if about then
    job.depth, job.failures = about.depth, has_failed and (about.failures or 0) + 1 or nil
  end
  steps.admit(job, step)
  return job
end

local function tell_handlers(failure, job)
  local set = definitions.own() or definitions.latest(job and job.name or failure.job)
  for _, name in ipairs(set and set.handlers or {}) do
    local arguments = cjson.encode({error = public(failure)})
    create(job, set.jobs[name], arguments, {from_handler = true}, true).max_depth = nil
  end
end

hooks.on('errored', function(job, failure)
  if not job.from_handler then
    tell_handlers(failure, job)
  end
end)

hooks.on('alarm', tell_handlers)

local function cause_of_ending(job)
  if job.status == 'Aborted' then
    return {
      job_id = job.id, job = job.name, at = call.now,
      phase = 'abort', type = 'Aborted', message = job.note or 'The job was aborted.',
    }
  end
  local failure = not jobs.is_ok(job) and errors.at_rank(job, -1)
  return failure and public(failure) or nil
end

-- A retry starts from the job's earlier fields, so only the finalizer sees these.
hooks.on('stopped', function(job, _, outcome)
  if outcome.last_fields then
    payloads.set(job, 'last_fields', outcome.last_fields)
  end
end)

hooks.on_with('last_fields', 'started', function(job)
  payloads.set(job, 'last_fields', nil)
end)

hooks.on_with('started', 'closed', function(job)
  local definition, set = definitions.named(job.name)
  local fields = definition and definition.finalizer
    and (payloads.get(job, 'last_fields') or payloads.fields(job))
  if fields then
    local cause = cause_of_ending(job)
    local origin = {subject = job.id, cause = cause, run = job.run}
    create(job, set.jobs[definition.finalizer], fields, origin, cause)
  end
end)

-- A job that a finalizer or a handler enqueues is another try, so it carries the count on.
hooks.on('created', function(job, _, parent)
  if parent and parent.free then
    job.failures = parent.failures
  end
end)

hooks.on_with('failures', 'describe', function(job, _, claim)
  claim.failures = job.failures
end)

hooks.on_with('subject', 'describe', function(job, _, claim)
  local subject = jobs.get(job.subject) or job
  claim.subject_id, claim.cause = job.subject, job.cause
  claim.number_of_errors, claim.has_counts = subject.errors, subject.has_counts
end)
