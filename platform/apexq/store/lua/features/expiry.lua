-- A job that has not started by the time it expires, or is still retrying then, ends Aborted. A
-- step that only lost its worker runs again all the same.
--
-- A call can set that time. Otherwise the job or its trigger may give a `lifetime`, which begins
-- when the job could first run.

local call = require('runtime.call')
local calls = require('core.calls')
local deferred = require('runtime.deferred')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local lifecycle = require('core.lifecycle')
local steps = require('core.steps')
local timers = require('core.timers')
local waits = require('core.waits')

---@class Job
---@field expires? integer
---@field lifetime? integer

local function enforce(job, step)
  if not job.expires or job.expires > call.now or job.ended or step.state == 'running' then
    return
  elseif not job.started then
    lifecycle.conclude(job, 'Aborted', 'It expired before it started.')
  elseif (step.attempt or 0) > (step.losses or 0) then
    local cause = (job.note or ''):match('^Retrying( after .*)') or '.'
    lifecycle.conclude(job, 'Aborted', 'It expired while it was retrying' .. cause)
  end
end

local function enforce_on_job(id)
  local job = jobs.get(id)
  for _, step in ipairs(job and steps.of(job) or {}) do
    enforce(job, step)
  end
end

local timer = timers.define('expiry', enforce_on_job)

local function expire_at(job, time)
  job.expires = time
  if time then
    timer.set(job.id, time)
  else
    timer.cancel(job.id)
  end
end

hooks.on('created', function(job, request)
  if request.expires_at or request.expires_in then
    job.lifetime = nil
    expire_at(job, request.expires_at or calls.due(request) + request.expires_in)
  elseif job.expires then -- among a job's options, it is a duration
    job.lifetime, job.expires = job.expires, nil
  end
end)

-- Its delay has begun again, which must not use up its time.
hooks.on('replaced', function(job, request, due)
  local lifetime = request.expires_in or job.lifetime
  expire_at(job, request.expires_at or lifetime and due + lifetime)
end)

hooks.on_with('expires', 'moved', function(job, _, from, to)
  if to and from == 'running' and job.expires <= call.now then
    deferred.add(enforce_on_job, job.id)
  end
end)

hooks.on_with('lifetime', 'moved', function(job, step, _, to)
  if to and (waits.named[to] or {}).defers_lifetime then
    expire_at(job, nil)
  elseif to and not job.expires then
    expire_at(job, math.max(step.due or 0, call.now) + job.lifetime)
  end
end)

hooks.on_with('lifetime', 'claiming', function(job, step)
  if not job.expires then -- its definition was not known when it was submitted
    expire_at(job, step.since + job.lifetime)
  end
end)

hooks.on_with('expires', 'claiming', enforce)

local function forget(job)
  if job.expires or job.lifetime then
    expire_at(job, nil)
    job.lifetime = nil
  end
end

-- A job that its chain has skipped comes back as it was. One that is retried by hand never expires.
hooks.on_with('expires', 'ended', function(job)
  if job.skipped then
    timer.cancel(job.id)
  else
    forget(job)
  end
end)

hooks.on('retried', forget)

local function set_timer(job)
  if job.expires and not job.ended then
    timer.set(job.id, job.expires)
  end
end

hooks.on('reopened', set_timer)
hooks.on('reindex', set_timer)
