-- A job's final errors, numbered as they come.

local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local pressure = require('runtime.pressure')

key.define_records({'errors:'}) -- <job id> zset: Failure by its number

---@class Failure Stored as JSON, because Python reads it whole.
---@field type string
---@field type_path? string the module and the qualified name of its class
---@field message string
---@field traceback? string
---@field number integer
---@field job_id string
---@field job string its name
---@field phase string
---@field at integer
---@field chunk? integer
---@field records? string those of a failed chunk, for a retry
---@field call? table a schedule call that met a conflict

---@class Job
---@field errors? integer how many, not counting a batch's failed start or finish
---@field last_error? integer the number of its latest error
---@field failure? integer the number of the error that made it Failed

local errors = {}

function errors.summary(failure)
  return failure.type .. ': ' .. failure.message:match('^[^\n]*')
end

-- 0 is the first, and -1 the last.
---@return Failure?
function errors.at_rank(job, rank)
  local stored = db.read('ZRANGE', key.errors .. job.id, rank, rank)[1]
  return stored and cjson.decode(stored)
end

-- The first whose number is in a range.
---@return Failure?
function errors.between(job, from, to)
  local stored = db.first(key.errors .. job.id, from, to)
  return stored and cjson.decode(stored)
end

function errors.add_to_count(job, by)
  local total = (job.errors or 0) + by
  job.errors = total > 0 and total or nil
end

-- `failure` has a type, a message and perhaps more. Returns its number.
function errors.record(job, kind, failure)
  job.last_error = (job.last_error or 0) + 1
  failure.number, failure.phase = job.last_error, kind == 'chunk' and 'execute' or kind
  failure.job_id, failure.job, failure.at = job.id, job.name, call.now
  pressure.measure(#failure.message + #(failure.traceback or ''))
  if pressure.mark() >= pressure.FULL and failure.traceback then
    failure.traceback = 'Not kept, since Redis was full. The log of its worker has it.'
  end
  db.write('ZADD', key.errors .. job.id, failure.number, cjson.encode(failure))
  hooks.run('errored', job, failure)
  return failure.number
end

function errors.remove(job, number)
  db.write('ZREMRANGEBYSCORE', key.errors .. job.id, number, number)
end

return errors
