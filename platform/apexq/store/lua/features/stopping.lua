-- An abort with `stop` also stops the job's running steps. Workers hear of it from their heartbeat.

local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')

key.define_indexes({'stopping'}) -- hash: job id -> its generation

---@class Job
---@field is_stopping? true

local stopping = {}

local function index(job)
  db.write('HSET', key.stopping, job.id, job.generation or 0)
end

-- By id, the generation of each job whose steps are to stop. A retry gives a job a new generation,
-- so a worker that acts late does not stop the retry.
function stopping.jobs()
  return db.as_table(db.read('HGETALL', key.stopping))
end

hooks.on('abort', function(request, job)
  if request.stop and job and jobs.state(job) == 'running' then
    job.is_stopping = true
    index(job)
  end
end)

hooks.on_with('is_stopping', 'closed', function(job)
  job.is_stopping = nil
  db.write('HDEL', key.stopping, job.id)
end)

hooks.on_with('is_stopping', 'reindex', index)

hooks.on('recall', function(job)
  db.write('HDEL', key.stopping, job.id)
end)

return stopping
