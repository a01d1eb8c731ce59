-- A job's final errors, numbered as they come. That of a chunk keeps its records for a rerun.

local errors = ...
local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('jobs.hooks')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local pressure = require('runtime.pressure')

function errors.summary(failure)
  return failure.type .. ': ' .. failure.message:match('^[^\n]*')
end

local function at_rank(job, rank)
  local stored = db.read('ZRANGE', key.errors .. job.id, rank, rank)[1]
  return stored and cjson.decode(stored)
end

---@return Failure?
function errors.first(job)
  return at_rank(job, 0) or db.memo[job]
end

---@return Failure?
function errors.last(job)
  return db.memo[job] or at_rank(job, -1)
end

---@return Failure? the first whose number is from `from` to `to`
function errors.between(job, from, to)
  local stored = db.first(key.errors .. job.id, from, to)
  return stored and cjson.decode(stored)
end

function errors.add_to_count(job, by)
  local total = (job.errors or 0) + by
  job.errors = total > 0 and total or nil
end

-- `failure` has a type, a message and perhaps more. Returns its number.
function errors.record(job, phase, failure)
  job.last_error = (job.last_error or 0) + 1
  failure.number, failure.phase = job.last_error, phase == 'chunk' and 'execute' or phase
  failure.job_id, failure.job, failure.at = job.id, job.name, call.now
  pressure.measure(#failure.message + #(failure.traceback or ''))
  if pressure.mark() >= pressure.FULL and failure.traceback then
    failure.traceback = 'Not kept, since Redis was full. The log of its worker has it.'
  end
  db.write('ZADD', key.errors .. job.id, failure.number, cjson.encode(failure))
  db.memo[job] = failure
  hooks.alert(job, failure)
  return failure.number
end

function errors.remove(job, number)
  db.write('ZREMRANGEBYSCORE', key.errors .. job.id, number, number)
end

-- Only what a user's handler or finalizer is told.
function errors.public(failure)
  return {
    job_id = failure.job_id, job = failure.job, phase = failure.phase, chunk = failure.chunk,
    type = failure.type, message = failure.message, traceback = failure.traceback, at = failure.at,
  }
end

-- A batch counts failed chunks; that it failed as a whole shows in its status.
function errors.fail_job(job, phase, failure)
  if job.type ~= jobs.BATCH then
    errors.add_to_count(job, 1)
  end
  job.failure = errors.record(job, phase, failure)
  jobs.conclude(job, 'Failed', errors.summary(failure))
end

function errors.clear_failure(job)
  if job.failure then
    errors.remove(job, job.failure)
    errors.add_to_count(job, job.type == jobs.BATCH and 0 or -1)
    job.failure = nil
  end
end

function errors.failed_chunks(job)
  return job.total and (job.errors or 0) - #(job.conflicts or {}) or 0
end
