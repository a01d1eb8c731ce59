-- Taking turns. A rotation is an ordered set of lanes, and a lane has the lines of one priority and
-- owner. Higher priorities come first. Within a priority, a lane goes to the back once it has had
-- its turn, which is one step or as many as its tenant's weight. Within a lane, the line with the
-- oldest step comes first.
--
-- Each queue has a rotation. So does each closed gate, for the lines that are parked on it.

local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local plans = require('core.plans')

key.define_indexes({
  'lanes:', -- <rotation> zset: lane by its place
  'lane:', -- <rotation>:<lane> zset: line by the order of its first step, or by an earlier order
  'turns:', -- <tenant> hash: <queue>:<priority> -> how many steps it has had of an unfinished turn
})

---@class Plan
---@field weight? integer

-- What the last claim saw, so that the next need not read the rotation. Any change clears it.
---@class Counters
---@field sole_line? string the key of a line that is alone in its rotation
---@field empty_rotation? string

local rotation = {}

local PLACES_PER_PRIORITY = 2 ^ 44

local function last_place(line)
  local totals = counters.get()
  totals.turn = totals.turn + 1
  return db.as_text(totals.turn - line.priority * PLACES_PER_PRIORITY)
end

local function forget_what_is_known()
  local totals = counters.get()
  totals.sole_line, totals.empty_rotation = nil, nil
end

function rotation.lane_key(id, lane)
  return key.lane .. id .. ':' .. lane
end

local function turn_of(line)
  return key.turns .. line.tenant, line.room .. ':' .. line.priority
end

-- Adds a line. A new lane starts at the back, unless it brings a `place` that it had before. One
-- that ran out of steps in mid-turn, as a batch does after each chunk, goes on with that turn.
function rotation.join(id, line, order, place)
  forget_what_is_known()
  if not place and plans.of(line.tenant).weight and db.text(turn_of(line)) then
    place = db.as_text(0 - line.priority * PLACES_PER_PRIORITY)
  end
  db.write('ZADD', rotation.lane_key(id, line.lane), 'LT', order, line.member)
  db.write('ZADD', key.lanes .. id, place and 'LT' or 'NX', place or last_place(line), line.lane)
end

-- Adds an entry that is not a lane.
function rotation.insert(id, entry, place)
  forget_what_is_known()
  db.write('ZADD', key.lanes .. id, place, entry)
end

---@param is_alone? boolean the caller knows that the lane has no other line
function rotation.leave(id, line, is_alone)
  forget_what_is_known()
  local lane_key = rotation.lane_key(id, line.lane)
  local first, second = line.member, nil
  if not is_alone then
    first, second = unpack(db.read('ZRANGE', lane_key, '0', '1'))
  end
  if second or first == line.member then
    db.write('ZREM', lane_key, line.member)
  end
  if not second and (first or line.member) == line.member then
    db.write('ZREM', key.lanes .. id, line.lane)
  end
end

-- Notes that a lane has started a step while others waited. True if that ends its turn.
function rotation.count_step(line)
  local weight = plans.of(line.tenant).weight
  if not weight then
    return true
  end
  local steps = (db.text(turn_of(line)) or 0) + 1
  db.put(steps < weight and db.as_text(steps) or nil, turn_of(line))
  return steps >= weight
end

hooks.on('plan_changed', function(tenant)
  db.delete(key.turns .. tenant)
end)

function rotation.send_to_back(id, line)
  db.write('ZADD', key.lanes .. id, 'XX', last_place(line), line.lane)
end

function rotation.is_empty(id)
  local totals = counters.get()
  if totals.empty_rotation ~= id and db.exists(key.lanes .. id) then
    return false
  end
  totals.empty_rotation = id
  return true
end

-- The entry at a rank, counted from 0, and whether another follows it.
function rotation.at(id, rank)
  local found = rank == 0 and db.read('ZRANGE', key.lanes .. id, '0', '1')
    or db.read('ZRANGE', key.lanes .. id, rank, rank + 1)
  return found[1], found[2] ~= nil
end

return rotation
