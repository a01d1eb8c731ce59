-- Triggers. Python works out fire times; the `timing` that it stores here is opaque to Lua.
-- Only a fixed delay's `gap` is known, since its next fire is set when a run ends.

local triggers = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local overlap = require('waits.overlap')
local pressure = require('runtime.pressure')
local processes = require('runtime.processes')
local runs = require('schedules.runs')
local shapes = require('shapes')

triggers.DAMAGED = 'Its stored record is damaged. Replace it, or delete it and schedule it again.'

local function forget_identity(trigger)
  trigger.id, trigger.name = nil, nil
end

local function identify(trigger, id, name)
  trigger.id, trigger.name = id, name
  db.before_flush(forget_identity, trigger)
  return trigger
end

local function stand_in(id, name)
  local trigger = {revision = 0, error = triggers.DAMAGED}
  if db.text(key.trigger_ids, name) ~= id or not db.read('ZSCORE', key.live, name) then
    trigger.ended, trigger.final_state = call.now, 'DELETED'
  end
  db.set_text(key.trigger .. id, 'name', name)
  return db.put(trigger, key.trigger .. id, 'record')
end

---@param name? string by which it was found, in case nothing else of it is left
---@return Trigger?
function triggers.get(id, name)
  local trigger = db.record(shapes.trigger, key.trigger .. id, 'record')
  if trigger and trigger.id then
    return trigger
  end
  name = name or db.text(key.trigger .. id, 'name')
  return name and identify(trigger or stand_in(id, name), id, name)
end

-- The latest trigger of that name, live or not.
function triggers.named(name)
  local id = db.text(key.trigger_ids, name)
  return id and triggers.get(id, name)
end

function triggers.live(name)
  local trigger = triggers.named(name)
  return trigger and not trigger.ended and trigger or nil
end

-- Entries of Celery's own beat_schedule are not apexq jobs, and take no place under the limit.
local function count(trigger, by)
  if not trigger.celery then
    local totals = counters.get()
    totals.scheduled_jobs = totals.scheduled_jobs + by
  end
end

local function enlist(trigger)
  count(trigger, 1)
  db.write('ZADD', key.live, 0, trigger.name)
  if trigger.declared then
    db.write('SADD', key.declared, trigger.name)
  end
end

local function retire(trigger, final_state)
  trigger.ended, trigger.final_state, trigger.next = call.now, final_state, nil
  count(trigger, -1)
  db.write('ZREM', key.live, trigger.name)
  db.write('SREM', key.declared, trigger.name)
  db.write('ZADD', key.ended .. 'triggers', call.now, trigger.id)
end

function triggers.overlap(trigger)
  return trigger.gap and 'wait' or trigger.overlap
end

function triggers.file_if_stalled(trigger)
  local is_stalled = (trigger.blocked or trigger.error) and not (trigger.ended or trigger.paused)
  if is_stalled then
    db.write('ZADD', key.stalled, not trigger.error and trigger.next or 0, trigger.id)
  elseif trigger.is_stalled then
    db.write('ZREM', key.stalled, trigger.id)
  end
  trigger.is_stalled = is_stalled or nil
end

-- Draws the consequences of a change: is the trigger complete, and when is it due?
function triggers.changed(trigger)
  if not (trigger.ended or trigger.error) then
    if trigger.gap and not trigger.next and not runs.is_open(trigger.name) then
      trigger.next = call.now + trigger.gap
    end
    local is_past_its_end = (trigger.next or call.now) > (trigger.end_at or math.huge)
    if is_past_its_end or not (trigger.next or trigger.gap) then
      retire(trigger, 'COMPLETE')
    end
  end
  if trigger.next and not (trigger.paused or trigger.blocked or trigger.error) then
    db.write('ZADD', key.due, trigger.next, trigger.id)
    processes.wake_beat(trigger.next)
  else
    db.write('ZREM', key.due, trigger.id)
  end
  triggers.file_if_stalled(trigger)
  trigger.revision = trigger.revision + 1
  trigger.changed_at = math.max(trigger.changed_at or 0, call.now)
end

local function supersede(trigger)
  if not trigger.ended then
    retire(trigger, 'DELETED')
    triggers.changed(trigger)
  end
end

local function clear_up_after(name)
  if triggers.is_deleted(name) then
    runs.dismiss_failure(name)
    overlap.cancel(name)
  end
end

-- Unless the same transaction takes its name again, the runs that wait for it are aborted.
function triggers.delete(trigger)
  trigger.is_dismissed = trigger.final_state == 'COMPLETE' or nil
  supersede(trigger)
  db.afterwards('deleted:' .. trigger.name, clear_up_after, trigger.name)
end

function triggers.is_deleted(name)
  local trigger = triggers.named(name) or {}
  return trigger.final_state == 'DELETED' or trigger.is_dismissed
end

local function take_over(trigger, timing, old)
  trigger.paused, trigger.previous, trigger.latest = old.paused, old.previous, old.latest
  trigger.times_triggered, trigger.times_missed = old.times_triggered, old.times_missed
  -- With the same timing, a fire that is due is not lost and a grid does not move.
  if not (old.ended or old.error) and old.start_at == trigger.start_at
    and db.text(key.trigger .. old.id, 'timing') == timing then
    trigger.next, trigger.owed_until, trigger.changed_at = old.next, old.owed_until, old.changed_at
    trigger.unblocked = old.blocked and call.now or old.unblocked -- its next fire may block it anew
  end
  supersede(old)
end

-- Makes a trigger from a schedule call. It takes over from `old`, which may have ended.
function triggers.create(spec, old)
  local trigger = identify(spec.trigger, spec.id, spec.name)
  trigger.revision = 0
  local former = triggers.named(spec.name)
  if former and former.ended and former.job and former.job.name ~= trigger.job.name then
    runs.forget_all(spec.name)
  end
  if old then
    take_over(trigger, spec.timing, old)
  end
  enlist(trigger)
  db.put(trigger, key.trigger .. spec.id, 'record')
  for _, field in ipairs({'name', 'timing', 'args'}) do
    db.set_text(key.trigger .. spec.id, field, spec[field])
  end
  db.set_text(key.trigger_ids, spec.name, spec.id)
  if trigger.overlap == 'allow' then
    db.afterwards('overlap:' .. spec.name, overlap.release, spec.name)
  end
  triggers.changed(trigger)
end

-- What its jobs are submitted with; nil if that is damaged.
function triggers.arguments(trigger)
  return trigger.job and db.text(key.trigger .. trigger.id, 'args')
end

function triggers.create_job(trigger, arguments, id, time)
  local origin = {
    trigger = trigger.id, trigger_name = trigger.name, scheduled_for = time, zone = trigger.zone,
  }
  return jobs.create(id, trigger.job, arguments, origin)
end

function triggers.miss(trigger, times, latest)
  trigger.times_missed = (trigger.times_missed or 0) + times
  runs.record_missed(trigger.name, times, latest)
end

function triggers.unblock(trigger)
  trigger.blocked, trigger.unblocked = nil, trigger.blocked and call.now or trigger.unblocked
end

function triggers.run_ended(name)
  local trigger = triggers.live(name)
  if trigger and (trigger.blocked or trigger.gap) then
    trigger.blocked, trigger.unblocked = nil, call.now
    if trigger.gap then
      trigger.next = math.max(trigger.next or 0, call.now + trigger.gap)
    end
    triggers.changed(trigger)
  end
end

function triggers.wait_for_memory(trigger, mark)
  trigger.blocked = true
  db.write('ZADD', key.fires_awaiting_memory, mark, trigger.id)
end

-- Does one page. True if there may be more.
function triggers.unblock_those_waiting_for_memory()
  local ids = db.page_above(key.fires_awaiting_memory, pressure.mark())
  for _, id in ipairs(ids) do
    local trigger = triggers.get(id)
    db.write('ZREM', key.fires_awaiting_memory, id)
    if trigger and trigger.blocked then
      triggers.unblock(trigger)
      triggers.changed(trigger)
    end
  end
  return #ids == call.PAGE
end

-- Undoes what a clock that was ahead did to it. The caller then gives it its next fire time.
function triggers.rewind(trigger)
  if (trigger.previous or 0) > call.now then
    trigger.latest, trigger.previous = math.max(trigger.previous, trigger.latest or 0), nil
  end
  local missed = (trigger.times_missed or 0) - runs.rewind(trigger.name)
  trigger.times_missed, trigger.changed_at = math.max(missed, 0), nil
  if trigger.final_state == 'COMPLETE' and triggers.named(trigger.name) == trigger then
    trigger.ended, trigger.final_state = nil, nil
    db.write('ZREM', key.ended .. 'triggers', trigger.id)
    enlist(trigger)
  end
end

-- All that Python needs to build a trigger's public record.
function triggers.view(trigger)
  local is_latest = db.text(key.trigger_ids, trigger.name) == trigger.id
  return {
    record = trigger,
    timing = db.text(key.trigger .. trigger.id, 'timing'),
    args = db.text(key.trigger .. trigger.id, 'args'),
    running = is_latest and db.read('ZRANGE', key.open_jobs .. trigger.name, 0, 19) or {},
    waiting = is_latest and db.read('ZCARD', key.overlapping .. trigger.name) or 0,
    succeeded = runs.last_success(trigger.name),
  }
end
