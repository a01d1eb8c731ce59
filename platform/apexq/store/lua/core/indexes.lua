-- The indexes that searches use, besides those by status.

local call = require('runtime.call')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local key = require('runtime.keys')

key.define_indexes({
  'by_parent:', -- <job id> zset: job id by order
  'by_trigger:', -- <trigger name> the same
  'by_tenant:', -- <tenant> the same
  'by_tag:', -- <tag> the same
  'by_failure:', -- <job name>:<error type> the same
  'failures', -- zset: <job name>:<error type> by when a job last failed in that way
})

local indexes = {}

local function in_families(job, command, a, b)
  if job.parent then
    db.write(command, key.by_parent .. job.parent, a, b)
  end
  if job.trigger_name then
    db.write(command, key.by_trigger .. job.trigger_name, a, b)
  end
  if job.tenant then
    db.write(command, key.by_tenant .. job.tenant, a, b)
  end
  for i = 1, job.tags and #job.tags or 0 do
    db.write(command, key.by_tag .. job.tags[i], a, b)
  end
end

function indexes.add(job)
  in_families(job, 'ZADD', db.as_text(job.order), job.id)
end

function indexes.remove(job)
  in_families(job, 'ZREM', job.id)
end

-- For a job that ended with errors: the type of the error that its note begins with.
function indexes.error_type(job)
  local has_failed = job.status == 'Failed' or job.status == 'Completed' and job.errors
  return has_failed and job.note and job.note:match('^(.-): ') or nil
end

function indexes.add_failure(job)
  local error_type = indexes.error_type(job)
  if error_type then
    local group = job.name .. ':' .. error_type
    db.write('ZADD', key.by_failure .. group, job.order, job.id)
    db.write('ZADD', key.failures, 'GT', math.min(job.ended, call.now), group)
  end
end

local function drop_group_if_empty(group)
  if not db.exists(key.by_failure .. group) then
    db.write('ZREM', key.failures, group)
  end
end

function indexes.leave_group(group, id)
  db.write('ZREM', key.by_failure .. group, id)
  deferred.add(drop_group_if_empty, group)
end

function indexes.remove_failure(job)
  local error_type = indexes.error_type(job)
  if error_type then
    indexes.leave_group(job.name .. ':' .. error_type, job.id)
  end
end

return indexes
