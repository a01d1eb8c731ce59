-- jobs.retry: an ended job runs again what failed in it.

local retries = ...
local batches = require('jobs.batches')
local calls = require('jobs.calls')
local db = require('runtime.db')
local errors = require('jobs.errors')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local payloads = require('jobs.payloads')
local runs = require('schedules.runs')
local steps = require('jobs.steps')
local unique = require('jobs.unique')

-- Why the job cannot be retried now, or nil if it can.
function retries.refusal(job)
  if job.damaged then
    return {refused = 'damaged_job', id = job.id}
  elseif job.status ~= 'Failed' and jobs.filed_status(job) ~= 'CompletedWithErrors' then
    return {refused = 'nothing_failed', id = job.id, status = job.status}
  end
  local duplicate = job.unique and unique.holder(job.unique)
  if duplicate then
    return {refused = 'duplicate', id = duplicate, name = job.name}
  elseif job.run and runs.would_overlap(job) then
    return {refused = 'overlap', id = job.id, name = job.run.name}
  end
end

function retries.start(job)
  local has_steps_to_run = job.status == 'Failed' or errors.failed_chunks(job) > 0
  jobs.reopen(job)
  errors.clear_failure(job)
  calls.settle_conflicts(job)
  if not has_steps_to_run then
    jobs.complete(job)
  elseif job.total then
    batches.go_on(job)
  else
    payloads.set(job, 'fields', nil)
    db.write('UNLINK', key.counts .. job.id)
    steps.admit(job, steps.open_first(job))
  end
end
