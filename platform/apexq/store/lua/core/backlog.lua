-- How many steps are ready, and how many of those could start if there were workers enough.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local gates = require('core.gates')
local key = require('runtime.keys')
local lines = require('core.lines')
local rotation = require('core.rotation')
local state = require('runtime.state')

local backlog = {}

function backlog.of_tenant(tenant)
  if tenant then
    return tonumber(db.read('ZSCORE', key.tenant_backlog, tenant)) or 0
  end
  return counters.get().ready_others or 0
end

-- The ready steps as the script first saw them. Each entry has `steps`, and a `line` that stands
-- for all the lines of one queue, job name and tier.
function backlog.all()
  if not call.memo.backlog then
    call.memo.backlog = {}
    for field, steps in pairs(db.as_table(db.read('HGETALL', key.backlog))) do
      local queue, member = field:match('^([^:]*):(.*)')
      local line = lines.at(queue, '0:', member)
      table.insert(call.memo.backlog, {line = line, steps = tonumber(steps)})
    end
  end
  return call.memo.backlog
end

function backlog.of_queue(queue)
  if not call.memo.backlog_by_queue then
    local totals = {}
    for _, entry in ipairs(backlog.all()) do
      totals[entry.line.queue] = (totals[entry.line.queue] or 0) + entry.steps
    end
    call.memo.backlog_by_queue = totals
  end
  return call.memo.backlog_by_queue[queue] or 0
end

-- By gate, how many more of a line's steps each would let start. Also whether any is per tenant,
-- as a GateKind's `add_room` says it.
function backlog.rooms(line)
  local rooms, is_per_tenant = {}, false
  for _, kind in ipairs(gates.kinds) do
    local answer = kind.add_room(line, rooms)
    is_per_tenant = is_per_tenant == true or answer or is_per_tenant
  end
  return rooms, is_per_tenant
end

-- How many of `steps` fit through all of those gates. They use up what is `left` of each.
local function let_through(steps, rooms, left)
  for gate, room in pairs(rooms) do
    left[gate] = left[gate] or room
    steps = math.min(steps, left[gate])
  end
  for gate in pairs(rooms) do
    left[gate] = left[gate] - steps
  end
  return steps
end

-- Adds about a page of the lines that are next, including those behind gates that have opened.
local function add_leading_lines(found, queue, id)
  for _, entry in ipairs(db.read('ZRANGE', key.lanes .. id, 0, call.PAGE - 1)) do
    if found.count >= call.PAGE then
      return
    elseif gates.is_entry(entry) then
      add_leading_lines(found, queue, queue .. entry)
    else
      for _, member in ipairs(db.read('ZRANGE', rotation.lane_key(id, entry), 0, call.PAGE - 1)) do
        found.lines[lines.at(queue, entry, member)], found.count = true, found.count + 1
      end
    end
  end
end

-- Returns how many steps could start, and the id of the oldest. Where a gate is per tenant, only
-- the leading lines are counted.
function backlog.startable(queue)
  if state.is_paused(queue) then
    return 0
  end
  local total, left, through = 0, {}, {}
  for _, entry in ipairs(backlog.all()) do
    if entry.line.queue == queue then
      local rooms, is_per_tenant = backlog.rooms(entry.line)
      through[entry.line.member] = not is_per_tenant and let_through(entry.steps, rooms, left)
      total = total + (through[entry.line.member] or 0)
    end
  end
  local leading, oldest_id, oldest_order = {lines = {}, count = 0}, nil, math.huge
  add_leading_lines(leading, queue, queue)
  for line in pairs(leading.lines) do
    local steps = through[line.member]
    if not steps then
      steps = let_through(db.read('ZCARD', line.key), backlog.rooms(line), left)
      total = total + steps
    end
    local id, order = lines.first(line)
    if id and steps > 0 and order < oldest_order then
      oldest_id, oldest_order = id, order
    end
  end
  return total, oldest_id
end

return backlog
