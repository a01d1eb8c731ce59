-- What a throttle allows. Each throttle is one gate, or one gate for each tenant. A gate counts the
-- steps that are running, and remembers when the latest ones started.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local definitions = require('core.definitions')
local gates = require('core.gates')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local plans = require('core.plans')
local rebuild = require('core.rebuild')

key.define_records({
  'throttles', -- hash: gate -> Throttle
  'starts:', -- <gate> list of the times of the latest starts, newest first
})
key.define_indexes({
  'permits', -- hash: gate -> how many of its steps are running
  'throttle_expiries', -- zset: gate by when nothing that it remembers counts any more
})

---@class Rule
---@field rate? integer the most starts in any `window`
---@field window? integer
---@field concurrency? integer
---@field per_tenant boolean

---@class Plan
---@field throttles? table<string, Rule> overrides, in which a limit may be 'unlimited'

---@class Throttle
---@field changed_at? integer when a permit was last taken, or came back while all were taken
---@field closed_at? integer when a job last closed it by raising Retry
---@field closed_until? integer
---@field joint_gates? table<string, true> see gates.lua
local SHAPE = {}

local limits = {}

local NONE = {}

-- The rule that the beats declare wins over the workers' code.
---@return Rule?
function limits.rule(name)
  local set = definitions.latest('@' .. name)
  return call.state.throttles[name] or set and set.throttles[name]
end

function limits.gate(name, is_per_tenant, tenant)
  return 'throttle:' .. name .. (is_per_tenant and ':' .. (tenant or '') or '')
end

function limits.name_of(gate)
  return gate:match('^throttle:([^:]*)')
end

-- A gate's rule, with whatever its tenant's plan overrides.
function limits.rule_of(gate)
  local name, tenant = gate:match('^throttle:([^:]*):?(.*)')
  local rule, own = limits.rule(name), (plans.of(tenant ~= '' and tenant).throttles or NONE)[name]
  if not (rule and own) then
    return rule
  end
  local rate = own.rate and own or rule
  return {
    per_tenant = rule.per_tenant, concurrency = tonumber(own.concurrency or rule.concurrency),
    rate = tonumber(rate.rate), window = rate.window,
  }
end

-- The gates that a line's steps must pass. The latest definition decides, and not the claiming
-- worker's, so that old and new workers agree during a deploy. The line keeps the answer for as
-- long as the state is unchanged, and shares it with other tenants' lines if it holds for them too.
function limits.gates(line)
  if line.throttled_under == call.state and not call.memo.has_changed_state then
    return line.throttles
  end
  local set, found, keeper = definitions.latest(line.name), {}, line.shared
  for _, name in ipairs(set and set.jobs[line.name].throttles or NONE) do
    local rule = limits.rule(name)
    found[#found + 1] = rule and limits.gate(name, rule.per_tenant, line.tenant)
    keeper = rule and rule.per_tenant and line or keeper
  end
  line.throttles, line.throttled_under = nil, nil -- or they would hide those of `line.shared`
  keeper.throttles, keeper.throttled_under = found, call.state
  return found
end

---@return Throttle
function limits.peek(gate)
  return db.record(SHAPE, key.throttles, gate) or {}
end

-- The gate's record, for a script that changes it. It is kept until `time`, or for a window.
---@return Throttle
function limits.change(gate, time)
  local window_ends = call.now + ((limits.rule_of(gate) or NONE).window or 0)
  db.write('ZADD', key.throttle_expiries, 'GT', math.max(time or 0, window_ends), gate)
  return db.put(limits.peek(gate), key.throttles, gate)
end

local function running(gate)
  return tonumber(db.text(key.permits, gate)) or 0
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

local function end_of_window(gate, rule, permits)
  if permits > (rule.rate or math.huge) then
    return math.huge
  end
  local start = rule.rate and nth_latest_start(gate, rule.rate - permits + 1)
  if start and start > call.now + rule.window then -- the clock was set back
    db.delete(key.starts .. gate)
    return 0
  end
  return start and start + rule.window or 0
end

-- The time from which the gate has had, or will have, so many permits to give. It is math.huge if a
-- running step must end first.
function limits.free_from(gate, permits)
  local rule, record = limits.rule_of(gate), limits.peek(gate)
  if rule.concurrency and running(gate) + permits > rule.concurrency then
    return math.huge
  end
  local changed_at = (record.changed_at or 0) <= call.now and record.changed_at or 0
  return math.max(closed_until(record), end_of_window(gate, rule, permits), changed_at)
end

function limits.take(gate)
  local rate = limits.rule_of(gate).rate
  limits.change(gate).changed_at = call.now
  db.add(key.permits, gate, 1)
  if rate then
    db.write('LPUSH', key.starts .. gate, call.now)
    db.write('LTRIM', key.starts .. gate, 0, rate - 1)
  end
end

-- Says that the gate may have a permit to give.
function limits.open(gate)
  gates.open(gate)
  for joint_gate in pairs(limits.peek(gate).joint_gates or NONE) do
    gates.open(joint_gate)
  end
end

function limits.give_back(gate)
  local concurrency = (limits.rule_of(gate) or NONE).concurrency
  if concurrency and running(gate) >= concurrency then
    limits.change(gate).changed_at = call.now
  end
  db.add(key.permits, gate, -1)
  if concurrency then
    limits.open(gate)
  end
end

-- A job has raised Retry with this throttle.
function limits.close(gate, duration)
  local record = limits.change(gate, call.now + duration)
  record.closed_until = math.max(closed_until(record), call.now + duration)
  record.closed_at = call.now
end

-- The queues in which lines are parked because of this gate, as a set.
function limits.waiting_queues(gate)
  local queues, ids = {}, {[gate] = true}
  for joint_gate in pairs(limits.peek(gate).joint_gates or NONE) do
    ids[joint_gate] = true
  end
  for id in pairs(ids) do
    for _, room in pairs(gates.waiting_at(id)) do
      queues[room] = true
    end
  end
  return queues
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
function limits.figures(gate)
  local rule, record = limits.rule_of(gate), limits.peek(gate)
  local figures = {running = running(gate), started = starts_in_window(gate, rule)}
  figures.closed_until = closed_until(record) > call.now and record.closed_until or nil
  local room = math.min(
    (rule.concurrency or math.huge) - figures.running, (rule.rate or math.huge) - figures.started
  )
  return figures, figures.closed_until and 0 or math.max(room, 0)
end

hooks.on('plan_changed', function(tenant, old, new)
  for _, plan in ipairs({old, new}) do
    for name in pairs(plan.throttles or NONE) do
      limits.open(limits.gate(name, true, tenant))
    end
  end
end)

hooks.on('trim', function()
  local expired = db.page_up_to(key.throttle_expiries, call.now)
  for _, gate in ipairs(expired) do
    if running(gate) > 0 or next(limits.waiting_queues(gate)) then
      db.write('ZADD', key.throttle_expiries, call.now + call.MINUTE, gate)
    else
      db.put(nil, key.throttles, gate)
      db.delete(key.starts .. gate)
      db.write('ZREM', key.throttle_expiries, gate)
    end
  end
  return #expired == call.PAGE
end)

rebuild.index_with('throttles', function(_, cursor)
  local page, next_cursor = db.scan('HSCAN', key.throttles, cursor)
  for gate in pairs(page) do
    local record = limits.peek(gate)
    limits.change(gate, math.max(record.closed_until or 0, (record.reserved or NONE).ends or 0))
    for _, order in pairs(record.served or NONE) do
      counters.reach('sequence', order)
    end
    if record.reserved then
      db.write('ZADD', key.reserved_permits, record.reserved.ends, gate)
    end
  end
  return next_cursor
end)

rebuild.index_with('starts', function(gate)
  limits.change(gate)
end)

return limits
