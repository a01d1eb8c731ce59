-- A trigger's record. Python works out the fire times, from a `timing` that Lua does not read. Only
-- a fixed delay's `gap` is known here, because its next fire is set when a run ends.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local deadlines = require('features.schedules.deadlines')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local pressure = require('runtime.pressure')
local processes = require('core.processes')
local rebuild = require('core.rebuild')

key.define_records({'trigger:'}) -- <id> hash: record (Trigger), name, timing, args
key.define_indexes({
  'trigger_ids', -- hash: name -> the id of its latest trigger
  'live', -- zset of the names of live triggers, in name order
  'declared', -- set of the names of those that are declared
  'due', -- zset: trigger id by next fire time, or by its `watch_at`
  'stalled', -- zset: trigger id by the time for which it cannot fire
  'fires_awaiting_memory', -- zset: trigger id by the mark that memory must fall below
})

---@class Trigger
---@field id string
---@field name string
---@field revision integer grows with each change
---@field job? table the job's name, type, queue and options; nil if the record was damaged
---@field zone string
---@field overlap? 'skip'|'allow' nil means 'wait'; a fixed delay waits, whatever this says
---@field misfire? 'skip'|'all' nil means 'once'
---@field next? integer
---@field previous? integer
---@field latest? integer the last time that was backfilled, or fired by a clock that was ahead
---@field changed_at integer
---@field gap? integer of a fixed delay
---@field start_at? integer
---@field end_at? integer
---@field paused? true
---@field blocked? true a fire is due, and waits for the open run or for memory
---@field memory_mark? integer if it is for memory: the mark that memory must fall below
---@field unblocked? integer when that wait ended
---@field waited_for? 'overlap'|'memory' what that wait was for
---@field owed_until? integer fire times up to this one must each run
---@field times_triggered? integer
---@field times_missed? integer
---@field declared? string the digest of its declaration
---@field declared_timing? string if an operator has given it another timing
---@field celery? true it sends a Celery task, such as an entry of beat_schedule
---@field first_asked? integer when the beat first asked a custom Celery schedule if it is due
---@field error? string
---@field ended? integer
---@field final_state? 'COMPLETE'|'DELETED'
---@field is_dismissed? true it was deleted when it was already complete
---@field is_replaced? true a newer trigger has its name
local SHAPE = {revision = 'number'}

---@class Counters
---@field scheduled_jobs? integer the live triggers, except those that send a Celery task

local triggers = {}

triggers.DAMAGED = 'Its stored record is damaged. Replace it, or delete it and schedule it again.'

local function stand_in(id, name)
  local trigger = {revision = 0, error = triggers.DAMAGED}
  trigger.is_replaced = db.text(key.trigger_ids, name) ~= id or nil
  if trigger.is_replaced or not db.read('ZSCORE', key.live, name) then
    trigger.ended, trigger.final_state = call.now, 'DELETED'
  end
  db.put(name, key.trigger .. id, 'name')
  return db.put(trigger, key.trigger .. id, 'record')
end

---@param name? string by which it was found, in case nothing else of it is left
---@return Trigger?
function triggers.get(id, name)
  local trigger = db.record(SHAPE, key.trigger .. id, 'record')
  if not (trigger and trigger.name) then
    name = name or db.text(key.trigger .. id, 'name')
    if not name then
      return nil
    end
    trigger = trigger or stand_in(id, name)
    trigger.name = name
  end
  trigger.id = id
  return trigger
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

function triggers.is_deleted(name)
  local trigger = triggers.named(name) or {}
  return trigger.final_state == 'DELETED' or trigger.is_dismissed
end

function triggers.overlap(trigger)
  return not trigger.gap and trigger.overlap or 'wait'
end

function triggers.add_to_live(trigger)
  counters.add('scheduled_jobs', trigger.celery and 0 or 1)
  db.write('ZADD', key.live, 0, trigger.name)
  if trigger.declared then
    db.write('SADD', key.declared, trigger.name)
  end
end

function triggers.retire(trigger, final_state)
  trigger.ended, trigger.final_state, trigger.next = call.now, final_state, nil
  counters.add('scheduled_jobs', trigger.celery and 0 or -1)
  db.write('ZREM', key.live, trigger.name)
  db.write('SREM', key.declared, trigger.name)
  db.write('ZADD', key.ended .. 'triggers', call.now, trigger.id)
end

local function list_if(score, zset, trigger)
  if score then
    db.write('ZADD', zset, db.as_text(score), trigger.id)
  else
    db.write('ZREM', zset, trigger.id)
  end
end

local function index(trigger)
  local is_active = not (trigger.ended or trigger.paused)
  local is_stalled = trigger.blocked or trigger.error
  local due = is_active and not is_stalled and trigger.next
    or trigger.finish_within and trigger.watch_at
  list_if(due, key.due, trigger)
  local stalled_for = not trigger.error and trigger.next or 0
  list_if(is_active and is_stalled and stalled_for, key.stalled, trigger)
  if trigger.memory_mark then
    trigger.memory_mark = trigger.blocked and not trigger.ended and trigger.memory_mark or nil
    list_if(trigger.memory_mark, key.fires_awaiting_memory, trigger)
  end
  if due then
    processes.wake_beat(due)
  end
end

-- Call this after any change. It works out whether the trigger is complete, and when it is due.
---@param passed? {next?: integer} if the only change is that a time went by; see deadlines.lua
function triggers.changed(trigger, passed)
  if not (trigger.ended or trigger.error) then
    if trigger.gap and not trigger.next and not history.has_open_run(trigger.name) then
      trigger.next = call.now + trigger.gap
    end
    local is_past_its_end = (trigger.next or call.now) > (trigger.end_at or math.huge)
    if is_past_its_end or not (trigger.next or trigger.gap) then
      triggers.retire(trigger, 'COMPLETE')
    end
  end
  if trigger.finish_within then
    if passed then
      deadlines.move_on(trigger, passed.next)
    else
      deadlines.follow(trigger)
    end
  end
  index(trigger)
  trigger.revision = trigger.revision + 1
  trigger.changed_at = math.max(trigger.changed_at or 0, call.now)
end

-- What its jobs are submitted with. Nil if that is damaged.
function triggers.arguments(trigger)
  return trigger.job and db.text(key.trigger .. trigger.id, 'args')
end

-- Returns the job for one fire time, and its step, which the caller then admits.
function triggers.create_job(trigger, arguments, id, time)
  local origin = {
    trigger = trigger.id, trigger_name = trigger.name, scheduled_for = time, zone = trigger.zone,
  }
  return lifecycle.create({id = id, job = trigger.job, args = arguments, origin = origin})
end

function triggers.miss(trigger, times, latest, reason)
  trigger.times_missed = (trigger.times_missed or 0) + times
  history.add_missed(trigger.name, times, latest, reason)
end

-- Forgets the runs of a name, and all that was concluded from them.
function triggers.forget_history(name)
  deadlines.forget(name)
  history.forget(name)
end

-- Its next fire may block it again.
function triggers.unblock(trigger)
  trigger.blocked, trigger.unblocked = nil, trigger.blocked and call.now or trigger.unblocked
end

-- Lets a trigger go on if it was waiting for its runs to end, and none is open any more.
function triggers.go_on_after_runs(name)
  local trigger = not history.has_open_run(name) and triggers.live(name)
  if trigger and (trigger.blocked or trigger.gap) then
    trigger.blocked, trigger.unblocked = nil, call.now
    if trigger.gap then
      trigger.next = math.max(trigger.next or 0, call.now + trigger.gap)
    end
    triggers.changed(trigger)
  end
end

-- All that Python needs to build a trigger's public record.
function triggers.view(trigger)
  local is_latest = not trigger.is_replaced
  return {
    record = trigger,
    timing = db.text(key.trigger .. trigger.id, 'timing'),
    args = db.text(key.trigger .. trigger.id, 'args'),
    running = is_latest and db.read('ZRANGE', key.open_jobs .. trigger.name, 0, 19) or {},
    waiting = is_latest and db.read('ZCARD', key.overlapping_times .. trigger.name) or 0,
    succeeded = history.of(trigger.name).succeeded,
    trouble = is_latest and history.trouble(trigger.name) or nil,
    overdue = is_latest and history.of(trigger.name).overdue or nil,
  }
end

hooks.on('tick', function()
  local ids = db.page_above(key.fires_awaiting_memory, pressure.mark())
  for _, id in ipairs(ids) do
    local trigger = triggers.get(id)
    db.write('ZREM', key.fires_awaiting_memory, id)
    if trigger then
      triggers.unblock(trigger)
      triggers.changed(trigger)
    end
  end
  return #ids == call.PAGE
end)

hooks.on('health', function(health)
  health.held_for_memory = health.held_for_memory + db.read('ZCARD', key.fires_awaiting_memory)
end)

hooks.on('trim', function(retention)
  local ids = db.page_up_to(key.ended .. 'triggers', retention.now - retention.triggers)
  for _, id in ipairs(ids) do
    local name = db.text(key.trigger .. id, 'name')
    if name and db.text(key.trigger_ids, name) == id then
      db.put(nil, key.trigger_ids, name)
      triggers.forget_history(name)
    end
    db.delete(key.trigger .. id)
    db.write('ZREM', key.ended .. 'triggers', id)
  end
  return #ids == call.PAGE
end)

rebuild.index_with('runs', function(name)
  history.reindex(name)
  deadlines.reindex(name)
end)

rebuild.check_with('live', function(_, cursor)
  local page, next_cursor = db.scan('ZSCAN', key.live, cursor)
  for name in pairs(page) do
    triggers.named(name) -- which gives a damaged one its stand-in
  end
  return next_cursor
end)

-- The run that it waits for may have been lost altogether.
local go_on_later = rebuild.settle_with('trigger', triggers.go_on_after_runs)

rebuild.index_with('trigger', function(id)
  local trigger = triggers.get(id)
  if not trigger then
    return
  elseif not trigger.is_replaced then
    db.put(id, key.trigger_ids, trigger.name)
  end
  if trigger.ended then
    return db.write('ZADD', key.ended .. 'triggers', trigger.ended, id)
  end
  triggers.add_to_live(trigger)
  index(trigger)
  if trigger.blocked and not trigger.memory_mark or trigger.gap and not trigger.next then
    go_on_later(trigger.name)
  end
end)

return triggers
