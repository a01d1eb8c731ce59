-- A submit with `on_duplicate` is not refused when its unique key is taken. The job that holds the
-- key stands for it, and with 'replace' takes its fields and starts its delay again.
--
-- Such a call has `made_at`, so that one which arrives late or twice never replaces the fields of a
-- call that was made after it. That time is by Redis's own clock, in microseconds, as text.

local call = require('runtime.call')
local calls = require('core.calls')
local db = require('runtime.db')
local effects = require('core.effects')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local keys = require('features.unique.keys')
local payloads = require('core.payloads')
local steps = require('core.steps')

key.define_indexes({'newest'}) -- hash: a unique key and a tenant -> their last job with `made_at`

---@class Job
---@field made_at? string when the call that gave it its fields was made
---@field due_by? integer no later submit may delay it beyond this

local function made_at(request)
  return math.min(tonumber(request.made_at), call.microseconds())
end

-- A job's time can be in the future only if the clock was set back.
local function is_newer(job, time)
  local jobs_time = tonumber(job.made_at) or job.created * 1000
  return time < jobs_time and jobs_time <= call.microseconds()
end

local function field_of(job)
  return job.unique .. '\n' .. (job.tenant or '')
end

-- The last job that has the same key and tenant as this one.
local function newest(job)
  local id = db.text(key.newest, field_of(job))
  local found = id and jobs.get(id)
  return found and found.made_at and field_of(found) == field_of(job) and found or nil
end

local function index(job)
  local other = newest(job)
  if not other or other.order < job.order then
    db.put(job.id, key.newest, field_of(job))
  end
end

local function replace(job, request)
  local step = job.step
  payloads.set(job, 'args', request.args)
  job.made_at = db.as_text(made_at(request))
  job.due_by = job.due_by or request.max_delay and job.created + request.max_delay
  index(job)
  local due = math.min(calls.due(request), job.due_by or math.huge)
  if due > call.now or step.due then
    steps.postpone(step, due - call.now)
    steps.admit(job, step)
  end
  hooks.run('replaced', job, request, math.max(due, call.now))
end

hooks.on_with('on_duplicate', 'absorbs', function(request, parent)
  local holder = keys.stand_in_for(request, parent)
  local replaces = request.on_duplicate == 'replace'
  if holder and replaces and not is_newer(holder, made_at(request)) then
    replace(holder, request)
  end
  return holder
end)

-- A job must not undo the work of a newer one, so it runs with that one's fields.
local function catch_up(job)
  local other = newest(job)
  local is_withdrawn = other and other.ended and not other.started
  if other and not is_withdrawn and is_newer(other, tonumber(job.made_at)) then
    job.made_at = other.made_at
    payloads.set(job, 'args', payloads.get(other, 'args') or payloads.get(job, 'args'))
  end
end

-- A late call makes a job even if a newer one has started, since that may have missed its edit.
hooks.on('created', function(job, request)
  if request.on_duplicate == 'replace' then
    job.made_at = db.as_text(made_at(request))
    job.due_by = request.max_delay and call.now + request.max_delay
    if job.step.due and job.due_by then
      job.step.due = math.min(job.step.due, job.due_by)
    end
    catch_up(job)
    index(job)
  end
end)

-- This is mostly for a retry. A job that has saved any of its progress goes on as it began.
hooks.on_with('made_at', 'claiming', function(job, step)
  if not (job.fields or job.total or effects.checkpoint(job, step)) then
    catch_up(job)
  end
end)

hooks.on_with('made_at', 'reindex', index)

hooks.on_with('made_at', 'deleted', function(job)
  if db.text(key.newest, field_of(job)) == job.id then
    db.put(nil, key.newest, field_of(job))
  end
end)
