-- The indexes in which searches look, besides those by status: by parent, trigger, tenant and tag,
-- and by the way in which a job failed. Each has job ids by their order.

local indexes = ...
local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')

indexes.STATUSES = {
  'Queued', 'Holding', 'Preparing', 'Processing',
  'Completed', 'CompletedWithErrors', 'Failed', 'Aborted',
}

local NONE = {}

local function in_families(job, command, ...)
  if job.parent then
    db.write(command, key.by_parent .. job.parent, ...)
  end
  if job.trigger_name then
    db.write(command, key.by_trigger .. job.trigger_name, ...)
  end
  if job.tenant then
    db.write(command, key.by_tenant .. job.tenant, ...)
  end
  for _, tag in ipairs(job.tags or NONE) do
    db.write(command, key.by_tag .. tag, ...)
  end
end

function indexes.add(job)
  in_families(job, 'ZADD', job.order, job.id)
end

function indexes.remove(job)
  in_families(job, 'ZREM', job.id)
end

-- Of a job that ended with errors: the type of the one that its note begins with.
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

local function leave_group(group, id)
  db.write('ZREM', key.by_failure .. group, id)
  db.unlist_if_empty(key.by_failure .. group, key.failures, group)
end

function indexes.remove_failure(job)
  local error_type = indexes.error_type(job)
  if error_type then
    leave_group(job.name .. ':' .. error_type, job.id)
  end
end

-- For a job whose record is lost.
function indexes.remove_any_failure(id)
  for _, group in ipairs(db.read('ZRANGE', key.failures, 0, call.PAGE - 1, 'REV')) do
    leave_group(group, id)
  end
end
