-- Plugs throttles into the core. A step takes a permit of each of its throttles as it is claimed,
-- and its lease gives them back.
--
-- A line with several shared throttles is parked on one *joint gate* that stands for them all.
-- Otherwise every waiting tenant would move from one gate to the other each time that one opened.

local call = require('runtime.call')
local db = require('runtime.db')
local gates = require('core.gates')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local limits = require('features.throttles.limits')
local lines = require('core.lines')
local precedence = require('features.throttles.precedence')
local state = require('runtime.state')
local steps = require('core.steps')

---@class Lease
---@field permits? table<string, string[]> by step id, the gates whose permits it has

local throttles = {}

local function shared_gates(line)
  local shared = {}
  for _, gate in ipairs(limits.gates(line)) do
    shared[#shared + 1] = not limits.rule_of(gate).per_tenant and gate or nil
  end
  return shared
end

local function find_closed(line, is_claim)
  local own, cause, opens_at = limits.gates(line), nil, call.now
  for i = 1, #own do
    local time = is_claim and precedence.free_from(own[i], line) or limits.free_from(own[i], 1)
    if time > opens_at then
      cause, opens_at = own[i], time
    end
  end
  if cause then
    local gate = limits.rule_of(cause).per_tenant and cause or table.concat(shared_gates(line), '+')
    local wait = {reason = 'throttle', limit = limits.name_of(cause)}
    wait.opens_at = opens_at < math.huge and opens_at or nil
    return {gate = gate, opens_at = opens_at, wait = wait, throttle = cause}
  end
end

local function add_room(line, room)
  local is_per_tenant = false
  for _, gate in ipairs(limits.gates(line)) do
    room[gate] = select(2, limits.figures(gate))
    is_per_tenant = is_per_tenant or limits.rule_of(gate).per_tenant
  end
  return is_per_tenant
end

gates.define({closed = find_closed, add_room = add_room})

hooks.on('parked', function(line, closed)
  if not closed.throttle then
    return
  end
  if closed.gate ~= closed.throttle then
    local record = limits.change(closed.throttle)
    record.joint_gates = record.joint_gates or {}
    record.joint_gates[closed.gate] = true
  end
  if lines.is_queue(line.room) then
    precedence.note_refusal(closed.throttle, line, closed.opens_at)
  end
end)

hooks.on('started', function(job, step, lease, line)
  local own = limits.gates(line)
  if own[1] then
    lease.permits = lease.permits or {}
    lease.permits[steps.id(job, step)] = own
    for _, gate in ipairs(own) do
      limits.take(gate)
      precedence.note_take(gate, line, step)
    end
  end
end)

hooks.on_with('permits', 'released', function(lease, id)
  for _, gate in ipairs(lease.permits[id] or {}) do
    limits.give_back(gate)
  end
  lease.permits[id] = nil
end)

hooks.on('stopped', function(job, _, outcome)
  local rule = outcome.close and limits.rule(outcome.close)
  if rule then
    limits.close(limits.gate(outcome.close, rule.per_tenant, job.tenant), outcome.delay)
  end
end)

hooks.on('reindex_lease', function(lease)
  for _, own in pairs(lease.permits or {}) do
    for _, gate in ipairs(own) do
      db.add(key.permits, gate, 1)
    end
  end
end)

local function are_equal(one, other)
  if type(one) ~= 'table' or type(other) ~= 'table' then
    return one == other
  end
  for name, value in pairs(one) do
    if not are_equal(value, other[name]) then
      return false
    end
  end
  for name in pairs(other) do
    if one[name] == nil then
      return false
    end
  end
  return true
end

-- What a set of definitions says about the throttles of a job, or with '@' about one throttle.
local function throttling_in(set, name)
  return set and (set.throttles[name:match('^@(.*)') or ''] or (set.jobs[name] or {}).throttles)
end

hooks.on('redefined', function(name, old, new)
  if old and not are_equal(throttling_in(old, name), throttling_in(new, name)) then
    gates.review()
  end
end)

---@param rules table<string, Rule> as the beats declare them
function throttles.declare(rules)
  if not are_equal(rules, call.state.throttles) then
    state.change().throttles = rules
    gates.review()
  end
end

-- For a throttle per tenant, the figures are those of the fullest among the busiest tenants.
local function figures_of(name, rule, busiest_tenants)
  local figures, least_room = limits.figures(limits.gate(name, rule.per_tenant))
  for i = 1, rule.per_tenant and #busiest_tenants or 0, 2 do
    local theirs, room = limits.figures(limits.gate(name, true, busiest_tenants[i]))
    if room < least_room then
      figures, least_room, theirs.tenant = theirs, room, busiest_tenants[i]
    end
  end
  figures.rule = limits.rule_of(limits.gate(name, rule.per_tenant, figures.tenant))
  return figures
end

function throttles.names()
  local names = {}
  for _, field in ipairs(db.read('HKEYS', key.defined_by)) do
    names[#names + 1] = field:match('^@(.*)')
  end
  for name in pairs(call.state.throttles) do
    names[#names + 1] = name
  end
  return names
end

hooks.on('health', function(health)
  local busiest_tenants = db.top_ten(key.tenant_backlog)
  health.throttles = {}
  for _, name in ipairs(throttles.names()) do
    local rule = limits.rule(name)
    if rule and not health.throttles[name] then
      health.throttles[name] = figures_of(name, rule, busiest_tenants)
    end
  end
end)

return throttles
