-- A job's life: it is created, ends, may be reopened, and is deleted. Features hear of each of
-- these through a hook.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local endings = require('core.endings')
local errors = require('core.errors')
local hooks = require('core.hooks')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local options = require('core.options')
local payloads = require('core.payloads')
local steps = require('core.steps')

local lifecycle = {}

-- Returns the job and its first step, which the caller then admits.
---@param request EnqueueRequest see calls.lua; its `origin` has more fields for the record
---@param parent? Job
function lifecycle.create(request, parent)
  -- The nils make Lua allocate room at once for the fields that every job soon gets.
  local job = {
    id = request.id, order = counters.next_order(), created = call.now,
    name = nil, type = nil, queue = nil, args = nil, step = nil, status = nil,
  }
  if request.origin then
    for name, value in pairs(request.origin) do
      job[name] = value
    end
  end
  options.resolve(job, request, parent)
  payloads.set(jobs.add(job), 'args', request.args)
  indexes.add(job)
  local step = steps.open_first(job)
  hooks.run('created', job, request, parent)
  return job, step
end

-- An ended job keeps what it holds, such as a batch slot, until its last step has stopped running.
function lifecycle.close_if_idle(job)
  if not (job.step or job.chunks) then
    endings.add(job)
    hooks.run('closed', job)
  end
end

-- Closes a step of a job that has ended, without an outcome.
function lifecycle.abandon(job, step)
  steps.close(job, step)
  hooks.run('abandoned', job, step)
end

-- Gives a job its final status. Steps that are running are left to stop, and have no effect.
function lifecycle.conclude(job, status, note)
  job.status, job.ended = status, call.now
  if note or job.note or job.put_back_since then
    job.note, job.put_back_since = note, nil
  end
  if job.step or job.chunks then
    for _, step in ipairs(steps.of(job)) do
      if step.state ~= 'running' then
        lifecycle.abandon(job, step)
      end
    end
  end
  indexes.add_failure(job)
  hooks.run('ended', job)
  lifecycle.close_if_idle(job)
end

function lifecycle.complete(job)
  local first_error = job.errors and errors.at_rank(job, 0)
  lifecycle.conclude(job, 'Completed', first_error and errors.summary(first_error))
end

-- A batch's errors count its failed chunks. That it failed as a whole shows only in its status.
function lifecycle.fail(job, kind, failure)
  errors.add_to_count(job, job.type == jobs.BATCH and 0 or 1)
  job.failure = errors.record(job, kind, failure)
  lifecycle.conclude(job, 'Failed', errors.summary(failure))
end

-- The caller goes on to open a step, or to conclude the job again.
function lifecycle.reopen(job)
  indexes.remove_failure(job)
  endings.remove(job)
  job.status, job.ended, job.note = nil, nil, nil
  job.generation = (job.generation or 0) + 1
  if job.failure then
    errors.remove(job, job.failure)
    errors.add_to_count(job, job.type == jobs.BATCH and 0 or -1)
    job.failure = nil
  end
  hooks.run('reopened', job)
end

local function forget_name_if_unused(name)
  for _, filing in ipairs(jobs.FILINGS) do
    if db.exists(jobs.status_index(filing, name)) then
      return
    end
  end
  db.write('SREM', key.names, name)
end

function lifecycle.delete(job)
  indexes.remove(job)
  indexes.remove_failure(job)
  endings.remove(job)
  jobs.remove(job)
  db.delete(key.payloads .. job.id)
  db.delete(key.counts .. job.id)
  db.delete(key.errors .. job.id)
  hooks.run('deleted', job)
  deferred.add(forget_name_if_unused, job.name)
end

return lifecycle
