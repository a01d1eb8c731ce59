-- Who gets a throttle's next permit, where the order of one queue's lanes does not settle that.
--
-- Queues take turns. A free permit is first *offered*, for a moment, to the queues that were served
-- longer ago.
--
-- A step that needs two things at once, such as two throttles, or a permit and a busy worker, may
-- never find both free. So once it has been passed over twice, a permit is *reserved* for its line.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local limits = require('features.throttles.limits')
local lines = require('core.lines')
local processes = require('core.processes')
local salvage = require('core.salvage')
local state = require('runtime.state')

key.define_indexes({'reserved_permits'}) -- zset: gate by when its reservation ends

---@class Throttle
---@field served? table<string, integer> by queue, the order of its latest permit
---@field declined? table<string, true> the queues that have let an offer pass
---@field reserved? table a `line`'s key and other fields, and the times `since` and `ends`

---@class Step
---@field passed_over? integer how often it has missed its turn
---@field refused_by? string the gate that it last found closed

local precedence = {}

local NONE = {}
local OFFER = 100 -- ms

-- The other queues that are to have an offer before this one gets a permit.
local function queues_ahead_of(queue, gate)
  local record, ahead = limits.peek(gate), {}
  local served, declined = record.served or NONE, record.declined or NONE
  for other in pairs(limits.waiting_queues(gate)) do
    local is_ahead = not declined[other] and (served[other] or 0) < (served[queue] or 0)
    if is_ahead and lines.is_queue(other) and processes.is_served(other) then
      table.insert(ahead, other)
    end
  end
  return ahead
end

-- The gate's reservation, if it is for another line that can still use it.
local function reserved_for_another(gate, line)
  local reserved = limits.peek(gate).reserved
  local is_in_force = reserved and reserved.since <= call.now and call.now < reserved.ends
  if is_in_force and reserved.line ~= line.key then
    local is_stopped = state.is_paused(reserved.queue) or hooks.ask('is_stopped', reserved)
    return not is_stopped and db.exists(reserved.line) and reserved
  end
end

-- The time from which a line may have a permit of the gate.
function precedence.free_from(gate, line)
  local time = limits.free_from(gate, 1) + (queues_ahead_of(line.queue, gate)[1] and OFFER or 0)
  local reserved = reserved_for_another(gate, line)
  return reserved and math.max(time, math.min(limits.free_from(gate, 2), reserved.ends)) or time
end

local function end_reservation(gate)
  limits.peek(gate).reserved = nil
  db.write('ZREM', key.reserved_permits, gate)
  limits.open(gate)
end

-- A queue that has let its offer pass gets no other until it looks at the gate again.
function precedence.note_take(gate, line, step)
  local record = limits.peek(gate)
  record.served, record.declined = record.served or {}, record.declined or {}
  for _, other in ipairs(queues_ahead_of(line.queue, gate)) do
    record.declined[other] = true
  end
  record.served[line.queue], record.declined[line.queue] = counters.next_in_sequence(), nil
  step.passed_over, step.refused_by = nil, nil
  if record.reserved and not reserved_for_another(gate, line) then
    return end_reservation(gate)
  end
  for other in pairs(limits.waiting_queues(gate)) do
    if other ~= line.queue and lines.is_queue(other) then -- it is now ahead of this queue
      return limits.open(gate)
    end
  end
end

-- A reservation lasts a second, or a window if that costs only one start. It lasts twice as long
-- each further time. None is made if it would end before it is `needed_at`.
local function reserve(gate, line, times, needed_at)
  local rule = limits.rule_of(gate)
  local first = math.max(not rule.concurrency and rule.window or 0, 1000)
  local ends = call.now + math.min(first * 2 ^ (times - 2), math.max(first, call.DAY)) + 1
  local is_useful = times >= 2 and (needed_at < ends or needed_at == math.huge)
  if is_useful and not reserved_for_another(gate, line) then
    limits.change(gate, ends).reserved = {
      line = line.key, queue = line.queue, name = line.name, tier = line.tier, tenant = line.tenant,
      since = call.now, ends = ends,
    }
    db.write('ZADD', key.reserved_permits, ends, gate)
  end
end

local function first_step(line)
  local id = lines.first(line)
  return id and select(2, salvage.step(id, 'ready')) or {}
end

local function pass_over(step)
  step.passed_over = (step.passed_over or 0) + 1
  return step.passed_over
end

-- For a line that has found the gate `cause` closed in its turn.
function precedence.note_refusal(cause, line, opens_at)
  local declined, own = limits.peek(cause).declined or NONE, limits.gates(line)
  if declined[line.queue] then -- its workers were busy when it had the offer
    declined[line.queue] = nil
    return reserve(cause, line, pass_over(first_step(line)), opens_at)
  end
  local step = own[2] and not reserved_for_another(cause, line) and first_step(line)
  if not step or step.refused_by == cause then
    return
  end
  step.refused_by = cause
  local times = pass_over(step)
  for _, gate in ipairs(own) do
    -- What all tenants share is never kept idle while one tenant waits for its own throttle.
    local may_idle = limits.rule_of(gate).per_tenant or not limits.rule_of(cause).per_tenant
    if may_idle and gate ~= cause and limits.free_from(gate, 1) <= call.now then
      reserve(gate, line, times, opens_at)
    end
  end
end

hooks.on('emptied', function(line)
  for _, gate in ipairs(limits.gates(line)) do
    if (limits.peek(gate).reserved or NONE).line == line.key then
      end_reservation(gate)
    end
  end
end)

-- A reservation counts for nothing while its line is paused, so others may be able to go.
hooks.on('paused', function()
  for _, gate in ipairs(db.page_above(key.reserved_permits, call.now)) do
    limits.open(gate)
  end
end)

hooks.on('trim', function()
  db.write('ZREMRANGEBYSCORE', key.reserved_permits, '-inf', call.now)
end)

return precedence
