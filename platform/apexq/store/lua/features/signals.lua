-- Signals, and the wait 'signal'. A WaitFor is a job that no worker runs. Its step stays in this
-- wait until the job completes with the signal's value, or times out.

local call = require('runtime.call')
local calls = require('core.calls')
local clock = require('core.clock')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local outcomes = require('core.outcomes')
local payloads = require('core.payloads')
local pressure = require('runtime.pressure')
local rebuild = require('core.rebuild')
local salvage = require('core.salvage')
local steps = require('core.steps')
local timers = require('core.timers')
local waits = require('core.waits')

key.define_records({'signal:'}) -- <name> Signal
key.define_indexes({
  'signal_times', -- zset: name by when it was sent
  'listeners:', -- <name> zset: the id of each job that waits for it, by order
})

---@class Signal
---@field sender string the id of the call that sent it
---@field value string JSON
---@field at integer
local SHAPE = {sender = 'string', value = 'string', at = 'number'}

---@class Job
---@field signal? string the name that it waits for
---@field timeout? integer
---@field fallback? string|true the JSON with which it completes at its timeout; see payloads.lua

---@class Step
---@field deadline? integer

local function get(name)
  return db.record(SHAPE, key.signal .. name)
end

local function complete(job, step, value)
  call.work_left = call.work_left - #value / 2000
  -- The next stage reads a result as the name of its job, and then a list of one.
  outcomes.kinds.success(job, step, {result = value, handed_on = '\n[' .. value .. ']'})
end

-- The times decide between a signal and the timeout, so it does not matter which is noticed first.
local function settle(id)
  local job, step = salvage.step(id, 'signal')
  local signal, deadline = job and get(job.signal), step and step.deadline or math.huge
  if signal and signal.at <= deadline then
    complete(job, step, signal.value)
  elseif job and call.now >= deadline and job.fallback then
    complete(job, step, payloads.get(job, 'fallback'))
  elseif job and call.now >= deadline then
    local message = ("The signal '%s' did not come in time."):format(job.signal)
    steps.close(job, step)
    lifecycle.fail(job, step.kind, {type = 'SignalTimeout', message = message})
  end
end

local job_timer = timers.define('signal', settle)
local name_timer

-- One script tells only a page of the jobs that wait, and a beat tells the rest.
local function tell_listeners(name)
  local listeners = key.listeners .. name
  for _, id in ipairs(db.page_up_to(listeners, '+inf')) do
    if call.work_left <= 0 then
      break
    end
    call.work_left = call.work_left - 1
    db.write('ZREM', listeners, id)
    settle(id)
  end
  if db.exists(listeners) then
    name_timer.set(name, call.now)
  end
end

name_timer = timers.define('listeners', tell_listeners)

waits.define('signal', {
  only_with = 'signal',
  holds = function()
    return true
  end,
  enter = function(job, step)
    job.started = job.started or call.now -- so that only its timeout can end the wait
    step.deadline = step.deadline or job.timeout and call.now + job.timeout
    db.write('ZADD', key.listeners .. job.signal, job.order, job.id)
    if step.deadline then
      job_timer.set(job.id, step.deadline)
    end
  end,
  leave = function(job)
    db.write('ZREM', key.listeners .. job.signal, job.id)
    job_timer.cancel(job.id)
  end,
  explain = function(job, wait)
    wait.limit, wait.opens_at = job.signal, job.step.deadline
  end,
})

hooks.on_with('signal', 'created', function(job)
  payloads.set(job, 'fallback', job.fallback)
end)

hooks.on_with('signal', 'moved', function(job, _, _, to)
  if to == 'signal' and get(job.signal) then -- the signal came first
    deferred.add(tell_listeners, job.signal)
  end
end)

---@class SignalRequest
---@field id string
---@field name string
---@field args string its value, as JSON

calls.define('signal', {
  -- In a transaction's `seen`, 'signal:<name>' is the id of the call that would be the first.
  check = function(request, seen)
    local subject = 'signal:' .. request.name
    local first = calls.holder(seen, subject, (get(request.name) or {}).sender)
    request.is_repeat, seen[subject] = first ~= nil, first or request.id
    request.answer = first ~= request.id and first or nil
  end,
  apply = function(request)
    db.put({sender = request.id, value = request.args, at = call.now}, key.signal .. request.name)
    db.write('ZADD', key.signal_times, call.now, request.name)
    pressure.measure(#request.args + pressure.BYTES_PER_JOB)
    deferred.add(tell_listeners, request.name)
  end,
  -- A signal that jobs wait for lets them drain, so a full Redis takes it.
  adds_work = function(request)
    return not db.exists(key.listeners .. request.name)
  end,
})

hooks.on('trim', function(retention)
  local expired = db.page_up_to(key.signal_times, retention.now - retention.signals)
  for _, name in ipairs(expired) do
    db.put(nil, key.signal .. name)
    db.write('ZREM', key.signal_times, name)
  end
  return #expired == call.PAGE
end)

hooks.on('rewind', function()
  return clock.bring_back(key.signal_times)
end)

hooks.on_with('signal', 'reindex', function(job)
  if job.step and job.step.state == 'signal' and get(job.signal) then
    name_timer.set(job.signal, 0)
  end
end)

rebuild.index_with('signal', function(name)
  local signal = get(name)
  if signal then
    db.write('ZADD', key.signal_times, signal.at, name)
  end
end)
