-- `jobs.retry`: a job that was not ok runs again what failed in it, or what it did not get to.

local db = require('runtime.db')
local effects = require('core.effects')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local payloads = require('core.payloads')
local steps = require('core.steps')

local retries = {}

-- Why the job cannot be retried now, or nil if it can.
function retries.refusal(job)
  if job.damaged then
    return {refused = 'damaged_job', id = job.id}
  elseif not job.ended or jobs.is_ok(job) then
    return {refused = 'nothing_failed', id = job.id, status = jobs.status(job)}
  elseif job.step or job.chunks then
    return {refused = 'still_running', id = job.id}
  end
  return hooks.ask('check_retry', job)
end

local function run_again(job)
  local had_completed = job.status == 'Completed' or job.is_done
  job.is_done = nil
  lifecycle.reopen(job)
  if hooks.ask('retried', job, had_completed) then
    return
  elseif had_completed then
    return lifecycle.complete(job)
  end
  local step = steps.open_first(job)
  if not effects.checkpoint(job, step) then
    payloads.set(job, 'fields', nil)
    db.delete(key.counts .. job.id)
  end
  steps.admit(job, step)
end

-- Returns a refusal, or nil.
---@param failures? integer if a finalizer or an error handler asks: the failures in a row so far
function retries.request(job, request, failures)
  local refusal = retries.refusal(job)
    or job.status == 'Aborted' and failures and {refused = 'aborted', id = job.id}
  if refusal then
    return refusal
  end
  job.last_request = request
  if not job.free then -- a finalizer or a handler keeps the count of the job that it is about
    job.failures = failures
  end
  run_again(job)
end

return retries
