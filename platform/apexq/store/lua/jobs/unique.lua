-- Unique keys. One is held by a job until it has started, or ended.

local unique = ...
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')

-- The id of the job that holds a key. One whose record is gone holds nothing.
function unique.holder(unique_key)
  local id = db.text(key.unique, unique_key)
  local job = id and jobs.get(id)
  return job and job.unique == unique_key and id or nil
end

function unique.take(job)
  if job.unique and not unique.holder(job.unique) then
    db.set_text(key.unique, job.unique, job.id)
  end
end

function unique.free(job)
  if job.unique and db.text(key.unique, job.unique) == job.id then
    db.set_text(key.unique, job.unique, nil)
  end
end
