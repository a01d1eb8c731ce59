-- Throttles. Each is one gate, or one for each tenant, that counts the steps which are running and
-- remembers when the latest ones started. A step takes its permits as it is claimed.

local throttles = ...
local call = require('runtime.call')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local gates = require('queues.gates')
local key = require('runtime.keys')
local processes = require('runtime.processes')

local NONE = {}

-- What the beats declare holds for all workers.
---@return Rule?
function throttles.rule(name)
  return call.state.throttles[name] or definitions.throttle(name)
end

function throttles.gate(name, is_per_tenant, tenant)
  return 'throttle:' .. name .. (is_per_tenant and ':' .. (tenant or '') or '')
end

function throttles.name_of(gate)
  return gate:match('^throttle:([^:]*)')
end

-- The gates that a job's steps must pass.
function throttles.gates(job_name, tenant)
  local definition = definitions.named(job_name)
  if not (definition and definition.throttles) then
    return NONE
  end
  local found = {}
  for _, name in ipairs(definition.throttles) do
    local rule = throttles.rule(name)
    found[#found + 1] = rule and throttles.gate(name, rule.per_tenant, tenant)
  end
  return found
end

local function nth_latest_start(gate, n)
  return tonumber(db.read('LINDEX', key.starts .. gate, n - 1))
end

local function closed_until(record)
  if (record.closed_at or 0) > call.now then -- the clock was set back
    record.closed_until = call.now + record.closed_until - record.closed_at
    record.closed_at = call.now
  end
  return record.closed_until or 0
end

local function end_of_window(gate, rule)
  local start = rule.rate and nth_latest_start(gate, rule.rate)
  if start and start > call.now + rule.window then -- the clock was set back
    db.write('DEL', key.starts .. gate)
    return 0
  end
  return start and start + rule.window or 0
end

-- Queues take turns: the one that had the last permit leaves the others a moment to take the next.
local function courtesy(record, rule, queue)
  for waiting in pairs(queue and queue == record.last_queue and record.queues or NONE) do
    if waiting ~= queue and processes.is_served(waiting) then
      return math.min(math.ceil((rule.window or 1000) / 10), 1000)
    end
  end
  return 0
end

-- Nil if the gate is open. Otherwise when it opens: never, if that takes a running step's end.
function throttles.opens_at(gate, queue)
  local rule = throttles.rule(throttles.name_of(gate))
  if not rule then
    return nil
  end
  local record = gates.peek(gate)
  if record.running >= (rule.concurrency or math.huge) then
    return math.huge
  end
  local time = math.max(closed_until(record), end_of_window(gate, rule))
  time = math.max(time, (record.freed_at or 0) <= call.now and record.freed_at or 0)
  time = time + courtesy(record, rule, queue)
  return time > call.now and time or nil
end

local function keep_until(gate, time)
  db.write('ZADD', key.gate_expiries, math.max(time, gates.peek(gate).closed_until or 0), gate)
end

-- Takes a permit of each gate, all of which must be open.
function throttles.take(gate_ids, queue)
  for _, gate in ipairs(gate_ids) do
    local rule, record = throttles.rule(throttles.name_of(gate)), gates.change(gate)
    record.running, record.last_queue = record.running + 1, queue
    if rule.rate then
      db.write('LPUSH', key.starts .. gate, call.now)
      db.write('LTRIM', key.starts .. gate, 0, rule.rate - 1)
      keep_until(gate, call.now + rule.window)
    end
  end
end

function throttles.give_back(gate_ids)
  for _, gate in ipairs(gate_ids) do
    local rule, record = throttles.rule(throttles.name_of(gate)), gates.change(gate)
    if rule and record.running == rule.concurrency then
      record.freed_at = call.now
    end
    record.running = math.max(record.running - 1, 0)
    gates.may_have_opened(gate)
  end
end

-- A job raised Retry with this throttle.
function throttles.close(name, tenant, duration)
  local rule = throttles.rule(name)
  if rule then
    local gate = throttles.gate(name, rule.per_tenant, tenant)
    local record = gates.change(gate)
    record.closed_until = math.max(closed_until(record), call.now + duration)
    record.closed_at = call.now
    keep_until(gate, call.now + (rule.window or 0))
  end
end

-- Forgets one page of the gates whose starts no longer count. True if there may be more.
function throttles.expire()
  local expired = db.page_up_to(key.gate_expiries, call.now)
  for _, gate in ipairs(expired) do
    local record = gates.change(gate)
    record.closed_at, record.closed_until = nil, nil
    db.write('UNLINK', key.starts .. gate)
    db.write('ZREM', key.gate_expiries, gate)
  end
  return #expired == call.PAGE
end

local function starts_in_window(gate, rule)
  local within, beyond = 0, math.min(db.read('LLEN', key.starts .. gate), rule.rate or 0) + 1
  while beyond - within > 1 do
    local middle = math.floor((within + beyond) / 2)
    if nth_latest_start(gate, middle) + rule.window > call.now then
      within = middle
    else
      beyond = middle
    end
  end
  return within
end

-- How full a gate is, and how many more steps it would let start now.
function throttles.figures(gate)
  local rule, record = throttles.rule(throttles.name_of(gate)), gates.peek(gate)
  local figures = {running = record.running, started = starts_in_window(gate, rule)}
  figures.closed_until = closed_until(record) > call.now and record.closed_until or nil
  local room = math.min(
    (rule.concurrency or math.huge) - figures.running, (rule.rate or math.huge) - figures.started
  )
  return figures, figures.closed_until and 0 or math.max(room, 0)
end
