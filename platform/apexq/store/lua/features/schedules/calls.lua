-- The call `schedule`, and `abort` for a trigger.
--
-- In a transaction's `seen`, 'name:<name>' is the trigger that would have the name, or false if the
-- name would be free. 'scheduled' is how many triggers there would be.

local audit = require('core.audit')
local call = require('runtime.call')
local calls = require('core.calls')
local counters = require('core.counters')
local db = require('runtime.db')
local deadlines = require('features.schedules.deadlines')
local deferred = require('runtime.deferred')
local errors = require('core.errors')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local overlap = require('features.schedules.overlap')
local state = require('runtime.state')
local triggers = require('features.schedules.triggers')

---@class Job
---@field conflicts? integer[] the numbers of the errors that are schedules which it could not make

local schedule = {}

local function end_as_deleted(trigger)
  if not trigger.ended then
    triggers.retire(trigger, 'DELETED')
    triggers.changed(trigger)
  end
end

local function take_over(trigger, timing, old)
  trigger.paused, trigger.previous, trigger.latest = old.paused, old.previous, old.latest
  trigger.times_triggered, trigger.times_missed = old.times_triggered, old.times_missed
  -- With the same timing, a fire that is due is not lost, and a grid does not move.
  if not (old.ended or old.error) and old.start_at == trigger.start_at
    and db.text(key.trigger .. old.id, 'timing') == timing then
    trigger.next, trigger.owed_until, trigger.changed_at = old.next, old.owed_until, old.changed_at
    trigger.unblocked = old.blocked and call.now or old.unblocked
  end
  end_as_deleted(old)
end

-- Makes the trigger of a schedule call. It takes over from `old`, which may have ended.
function schedule.create(request, old)
  local trigger, name = request.trigger, request.name
  trigger.id, trigger.name, trigger.revision = request.id, name, 0
  local former = triggers.named(name)
  if former then
    former.is_replaced = true
    local is_for_another_job = former.ended and former.job and former.job.name ~= trigger.job.name
    if is_for_another_job and not history.has_open_run(name) then
      triggers.forget_history(name)
    elseif not trigger.finish_within then
      deadlines.forget(name)
    end
  end
  if old then
    take_over(trigger, request.timing, old)
  end
  triggers.add_to_live(trigger)
  db.put(trigger, key.trigger .. trigger.id, 'record')
  for _, field in ipairs({'name', 'timing', 'args'}) do
    db.put(request[field], key.trigger .. trigger.id, field)
  end
  db.put(trigger.id, key.trigger_ids, name)
  if trigger.overlap == 'allow' and former then
    overlap.release(name)
  end
  triggers.changed(trigger)
end

local function clear_up_if_deleted(name)
  if triggers.is_deleted(name) then
    history.clear_verdict(name)
    deadlines.forget(name)
    overlap.cancel(name)
  end
end

-- The runs that wait for it are aborted, unless the same transaction takes its name again.
function schedule.delete(trigger)
  trigger.is_dismissed = trigger.final_state == 'COMPLETE' or nil
  end_as_deleted(trigger)
  deferred.add(clear_up_if_deleted, trigger.name)
end

local function scheduled_jobs(seen)
  return seen.scheduled or counters.get().scheduled_jobs or 0
end

function schedule.check(request, seen)
  if triggers.get(request.id) then
    request.is_repeat = true
    return nil
  end
  local subject, live = 'name:' .. request.name, triggers.live(request.name)
  local is_taken = calls.holder(seen, subject, live and live.id)
  if is_taken and (not request.replace or live and live.declared) then
    return {refused = 'name', name = request.name, declared = live and live.declared ~= nil}
  end
  local scheduled = scheduled_jobs(seen) + (is_taken and 0 or 1)
  if not is_taken and scheduled > state.limit('scheduled_jobs') then
    return {refused = 'scheduled_jobs', limit = state.limit('scheduled_jobs')}
  end
  seen[subject], seen['id:' .. request.id], seen.scheduled = request.id, subject, scheduled
end

-- Programs replace their triggers at each start, which is no news unless something differs.
local function differs(old, request)
  local hash, new = key.trigger .. old.id, request.trigger
  return db.text(hash, 'timing') ~= request.timing or db.text(hash, 'args') ~= request.args
    or (old.job or {}).name ~= new.job.name or old.finish_within ~= new.finish_within
    or old.overlap ~= new.overlap or old.misfire ~= new.misfire or old.end_at ~= new.end_at
end

function schedule.apply(request)
  local old = triggers.live(request.name)
  if old and request.audit and differs(old, request) then
    audit.record(request.audit)
  end
  schedule.create(request, old)
end

-- A name that was taken while a step ran becomes an error of that step's job.
function schedule.conflict(request, refusal, job, step)
  if refusal.refused ~= 'name' then
    return schedule.apply(request)
  end
  local message = "The name '%s' was taken while the step ran, so its schedule was not made. "
    .. 'Retry the job to go on: that makes the schedule if the name is free by then.'
  local conflict = {
    type = 'DuplicateName', message = message:format(request.name),
    chunk = step.chunk, call = request,
  }
  errors.add_to_count(job, 1)
  job.conflicts = job.conflicts or {}
  table.insert(job.conflicts, errors.record(job, step.kind, conflict))
end

calls.define('schedule', schedule)

-- A retry makes the schedules whose names have come free, and gives up the others.
hooks.on('retried', function(job)
  for _, number in ipairs(job.conflicts or {}) do
    local request = (errors.between(job, number, number) or {}).call
    if request and (schedule.check(request, {}) or {}).refused ~= 'name' then
      calls.apply(request)
    else
      job.remark = 'A schedule that it asked for was given up, since its name was still taken.'
    end
    errors.remove(job, number)
    errors.add_to_count(job, -1)
  end
  job.conflicts = nil
end)

hooks.on('check_abort', function(request, seen, job)
  local subject = seen['id:' .. request.id]
  local trigger = not (subject or job) and triggers.get(request.id)
  if trigger and not trigger.ended then
    if trigger.declared then
      return {refused = 'declared', name = trigger.name}
    end
    subject = 'name:' .. trigger.name
  end
  if type(subject) == 'string' and subject:find('^name:') then
    if calls.holder(seen, subject, request.id) == request.id then
      seen[subject], seen.scheduled = false, scheduled_jobs(seen) - 1
    end
  end
  return trigger and true
end)

hooks.on('abort', function(request, job)
  local trigger = not job and triggers.get(request.id)
  if trigger then
    if request.audit and not (trigger.final_state == 'DELETED' or trigger.is_dismissed) then
      request.audit.action, request.audit.kind = 'delete', 'trigger'
      request.audit.target = trigger.name
      audit.record(request.audit)
    end
    schedule.delete(trigger)
    return true
  end
end)

return schedule
