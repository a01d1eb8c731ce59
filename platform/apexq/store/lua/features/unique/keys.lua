-- Unique keys. A job holds its key until it has started or, if it asks, until it has ended.
--
-- In a transaction's `seen`, 'unique:<key>' is the job that would hold the key, or false if the key
-- would be free. For a job that the transaction creates, 'id:<id>' names that entry, and
-- 'tenant:<key>' is its tenant.

local calls = require('core.calls')
local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local options = require('core.options')

key.define_indexes({'unique'}) -- hash: <job name>:<unique key> -> job id

---@class Job
---@field unique? string
---@field unique_until? 'started'|'ended'
---@field holds_key? true

local keys = {}

-- A job whose record is gone holds nothing.
local function holder_of(unique_key)
  local id = db.text(key.unique, unique_key)
  local job = id and jobs.get(id)
  return job and job.unique == unique_key and id or nil
end

local function take(job)
  if not holder_of(job.unique) then
    job.holds_key = true
    db.put(job.id, key.unique, job.unique)
  end
end

local function free(job)
  job.holds_key = nil
  db.put(nil, key.unique, job.unique)
end

local function is_last_step(step)
  return step.kind == 'execute' or step.kind == 'finish'
end

local function duplicate_of(id, name)
  local note = ('Not run: it duplicates %s.'):format(id)
  return {refused = 'duplicate', id = id, name = name, note = note}
end

local function tenant_of(request, parent)
  parent = parent or request.parent and jobs.get(request.parent)
  return options.with_definition(request.job, request.args).tenant or parent and parent.tenant
end

-- One tenant's job never stands in for another's, whose work would then be lost.
local function can_stand_in(holder, request, parent)
  return holder.tenant == tenant_of(request, parent)
    and (request.on_duplicate == 'ignore' or not holder.started)
end

-- The job that takes the place of a submit with `on_duplicate`, if there is one.
function keys.stand_in_for(request, parent)
  local id = holder_of(request.unique)
  return id and can_stand_in(jobs.get(id), request, parent) and jobs.get(id)
end

hooks.on_with('unique', 'check_enqueue', function(request, seen)
  local subject, its_tenant = 'unique:' .. request.unique, 'tenant:' .. request.unique
  local holder = calls.holder(seen, subject, holder_of(request.unique))
  if not holder then
    seen[subject], seen['id:' .. request.id] = request.id, subject
    seen[its_tenant] = tenant_of(request) or false
  elseif not request.on_duplicate then
    return duplicate_of(holder, request.job.name)
  elseif can_stand_in(jobs.get(holder) or {tenant = seen[its_tenant] or nil}, request) then
    request.answer, seen['id:' .. request.id] = holder, nil
  end
end)

hooks.on('check_abort', function(request, seen, job)
  local subject = seen['id:' .. request.id]
    or job and job.holds_key and jobs.state(job) ~= 'running' and 'unique:' .. job.unique
  if type(subject) == 'string' and subject:find('^unique:') then
    if calls.holder(seen, subject, request.id) == request.id then
      seen[subject] = false
    end
  end
end)

hooks.on('check_retry', function(job)
  local holder = job.unique and holder_of(job.unique)
  return holder and duplicate_of(holder, job.name)
end)

hooks.on('created', function(job, request)
  if request.unique then
    job.unique, job.unique_until = request.unique, request.unique_until
    take(job)
  end
end)

hooks.on_with('holds_key', 'started', function(job)
  if job.unique_until == 'started' then
    free(job)
  end
end)

hooks.on_with('unique', 'stopped', function(job)
  if not job.started then -- the step was handed back
    take(job)
  end
end)

-- A job may enqueue its own next round, because the calls of its last step take effect when the key
-- is free. The worker is told so, since it checks each call as it is made.
hooks.on_with('holds_key', 'describe', function(job, step, claim)
  if job.unique_until == 'ended' and is_last_step(step) then
    claim.seen = {['unique:' .. job.unique] = false}
  end
end)

hooks.on_with('holds_key', 'succeeded', function(job, step)
  if is_last_step(step) then
    free(job)
  end
end)

hooks.on('check_checkpoint', function(job, effects)
  for _, request in ipairs(job.holds_key and effects.calls or {}) do
    if request.unique == job.unique then
      return {refused = 'own_key', id = job.id}
    end
  end
end)

hooks.on_with('holds_key', 'closed', free)
hooks.on_with('unique', 'reopened', take)

hooks.on_with('holds_key', 'reindex', function(job)
  db.put(job.id, key.unique, job.unique)
end)

return keys
