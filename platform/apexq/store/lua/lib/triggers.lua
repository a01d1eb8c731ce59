-- Triggers. Python works out fire times; the `timing` that it stores here is opaque to Lua.
-- Only a fixed delay's `gap` is known, since its next fire is set when a run ends.

triggers.DAMAGED = 'Its stored record is damaged. Schedule it again with replace=True.'

function triggers.get(id)
  if not memo.triggers[id] then
    local stored = call('HMGET', key.trigger .. id, 'record', 'name')
    if not stored[2] then
      return nil
    end
    local readable, trigger = pcall(decode, stored[1])
    if not (readable and type(trigger) == 'table' and trigger.revision) then
      trigger = {revision = 0, error = triggers.DAMAGED}
    end
    trigger.id, trigger.name = id, stored[2]
    memo.triggers[id] = trigger
  end
  return memo.triggers[id]
end

-- The latest trigger of that name, live or not.
function triggers.named(name)
  local id = call('HGET', key.trigger_ids, name)
  return id and triggers.get(id) or nil
end

function triggers.live(name)
  local trigger = triggers.named(name)
  return trigger and not trigger.ended and trigger or nil
end

function triggers.find(id_or_name)
  return triggers.get(id_or_name) or triggers.named(id_or_name)
end

-- Entries of Celery's own beat_schedule are not apexq jobs, and take no place under the limit.
local function count(trigger, by)
  if not trigger.celery then
    state.scheduled_jobs = state.scheduled_jobs + by
  end
end

local function retire(trigger, final_state)
  trigger.ended, trigger.final_state, trigger.next = now, final_state, nil
  count(trigger, -1)
  call('ZREM', key.live, trigger.name)
  call('SREM', key.declared, trigger.name)
  call('ZADD', key.ended .. 'triggers', now, trigger.id)
end

-- Writes a changed trigger, after drawing the consequences: is it complete, and is it due?
function triggers.save(trigger)
  if not (trigger.ended or trigger.error) then
    if trigger.gap and not trigger.next and not runs.is_open(trigger.name) then
      trigger.next = now + trigger.gap
    end
    local is_past_its_end = (trigger.next or now) > (trigger.end_at or math.huge)
    if is_past_its_end or not (trigger.next or trigger.gap) then
      retire(trigger, 'COMPLETE')
    end
  end
  if trigger.next and not (trigger.paused or trigger.blocked or trigger.error) then
    call('ZADD', key.due, trigger.next, trigger.id)
    shared.wake_beat(trigger.next)
  else
    call('ZREM', key.due, trigger.id)
  end
  trigger.revision = trigger.revision + 1
  local id, name = trigger.id, trigger.name
  trigger.id, trigger.name = nil, nil -- they are stored beside the record
  call('HSET', key.trigger .. id, 'record', encode(trigger))
  trigger.id, trigger.name = id, name
end

function triggers.delete(trigger)
  if not trigger.ended then
    retire(trigger, 'DELETED')
    triggers.save(trigger)
  end
end

-- Makes a trigger from a schedule call. It takes over from `old`, which may have ended.
function triggers.create(spec, old)
  local trigger = spec.trigger
  trigger.id, trigger.name, trigger.revision = spec.id, spec.name, 0
  if old then
    trigger.paused, trigger.previous = old.paused, old.previous
    trigger.times_triggered, trigger.times_missed = old.times_triggered, old.times_missed
    -- With the same timing, a fire that is due is not lost and a grid does not move.
    if not (old.ended or old.error) and old.start_at == trigger.start_at
      and call('HGET', key.trigger .. old.id, 'timing') == spec.timing then
      trigger.next, trigger.blocked = old.next, old.blocked
      trigger.unblocked, trigger.owed_until = old.unblocked, old.owed_until
    end
    triggers.delete(old)
  end
  memo.triggers[spec.id] = trigger
  count(trigger, 1)
  call('HSET', key.trigger .. spec.id, 'name', spec.name, 'timing', spec.timing, 'args', spec.args)
  call('HSET', key.trigger_ids, spec.name, spec.id)
  call('ZADD', key.live, 0, spec.name)
  if trigger.declared then
    call('SADD', key.declared, spec.name)
  end
  triggers.save(trigger)
end

function triggers.create_job(trigger, id, time)
  local origin = {trigger = trigger.id, scheduled_for = time, zone = trigger.zone}
  return jobs.create(id, trigger.job, call('HGET', key.trigger .. trigger.id, 'args'), origin)
end

function triggers.miss(trigger, times, latest)
  trigger.times_missed = (trigger.times_missed or 0) + times
  runs.record_missed(trigger.name, times, latest)
end

function triggers.run_ended(name)
  local trigger = triggers.live(name)
  if trigger and (trigger.blocked or trigger.gap) then
    trigger.blocked, trigger.unblocked = nil, now
    if trigger.gap then
      trigger.next = math.max(trigger.next or 0, now + trigger.gap)
    end
    triggers.save(trigger)
  end
end

-- All that Python needs to build a trigger's public record.
function triggers.view(trigger)
  local stored = call('HMGET', key.trigger .. trigger.id, 'timing', 'args')
  local is_latest = call('HGET', key.trigger_ids, trigger.name) == trigger.id
  return {
    record = trigger,
    timing = stored[1] or nil,
    args = stored[2] or nil,
    running = is_latest and call('SRANDMEMBER', key.running .. trigger.name, 20) or {},
    succeeded = tonumber(call('HGET', key.runs .. trigger.name, 'succeeded')),
  }
end
