-- A *gate* is something that a whole line can wait for, such as a throttle or the quota. A feature
-- defines a kind of gate, and says when one is closed.
--
-- A claim that finds a line's gate closed *parks* the line: it moves from the room's rotation to
-- the gate's own. So no later claim looks at it, however many steps it has.
--
-- A gate that opens takes a place in the room's rotation, just ahead of where its first lane was.
-- The claim that comes to it moves that one lane back. So opening a gate costs the same however
-- many lanes wait, and nothing is lost if it turns out to be closed after all.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local lines = require('core.lines')
local rotation = require('core.rotation')
local state = require('runtime.state')
local timers = require('core.timers')

key.define_indexes({'awaited'}) -- hash: gate -> {the id of its rotation in a room = that room}

---@class ClosedGate
---@field gate string its id
---@field opens_at number when to look again; math.huge if the feature will call `gates.open`
---@field wait Wait what the record of a job in that line is to say

---@class GateKind
---@field closed fun(line: Line, is_claim?: boolean): ClosedGate? nil if the line's steps may start
---@field add_room fun(line: Line, room: table): 'plan'|boolean? sets, by gate, how many more steps
---it would let start; true if that differs by tenant, or 'plan' if it never stops a job without one

local gates = {kinds = {}}

local NONE, kinds = {}, gates.kinds

---@param kind GateKind
function gates.define(kind)
  table.insert(kinds, kind)
end

-- A gate's entry in a room's rotation is '@<version>@<gate>'. The id of the gate's own rotation is
-- the room followed by that entry. `gates.review` explains the version.
local function entry_for(gate)
  return '@' .. (call.state.gates and call.state.gates.version or '0') .. '@' .. gate
end

function gates.is_entry(member_of_rotation)
  return member_of_rotation:byte() == 64 -- '@'
end

-- The rooms in which lines are parked on a gate, by the id of the gate's rotation there.
function gates.waiting_at(gate)
  return db.record(NONE, key.awaited, gate) or NONE
end

local openings -- a timer for the rotation of every gate that has parked lines

local function open_rotation(id)
  local room, entry, gate = id:match('^([^@]*)(@%d+@(.*))')
  local _, place = db.first(key.lanes .. id)
  if place then
    rotation.insert(room, entry, place - 0.5)
    openings.set(id, math.huge)
    return lines.announce(room)
  end
  db.write('ZREM', key.lanes .. room, entry)
  openings.cancel(id)
  local waiting = gates.waiting_at(gate)
  waiting[id] = nil
  db.put(next(waiting) and waiting or nil, key.awaited, gate)
end

openings = timers.define('gates', open_rotation)

-- Says that a gate may have opened.
function gates.open(gate)
  for id in pairs(gates.waiting_at(gate)) do
    open_rotation(id)
  end
end

-- Workers run this timer too, so that a throttle needs no beat. True if there may be more.
function gates.open_those_due()
  local totals = counters.get()
  if totals.next_opening and totals.next_opening <= call.now then
    local has_more = openings.run()
    local next_due = openings.next_due()
    totals.next_opening = next_due < math.huge and next_due or nil
    return has_more
  end
end

-- Of a line's closed gates, the one that opens last.
---@param is_claim? boolean false if the caller only wants to know, and will start nothing
---@return ClosedGate?
function gates.closed(line, is_claim)
  local last
  for i = 1, #kinds do
    local closed = kinds[i].closed(line, is_claim)
    if closed and not (last and last.opens_at >= closed.opens_at) then
      last = closed
    end
  end
  return last
end

local function park(line, closed)
  local _, order = lines.first(line)
  local place = db.read('ZSCORE', key.lanes .. line.room, line.lane)
  rotation.leave(line.room, line)
  if not order then
    return
  end
  local entry = entry_for(closed.gate)
  local id, waiting = line.room .. entry, db.record(NONE, key.awaited, closed.gate) or {}
  rotation.join(id, line, order, place)
  db.write('ZREM', key.lanes .. line.room, entry)
  db.put(waiting, key.awaited, closed.gate)[id] = line.room
  openings.set_no_later(id, closed.opens_at) -- a line that is parked here may be due sooner
  if closed.opens_at < (counters.get().next_opening or math.huge) then
    counters.get().next_opening = closed.opens_at
  end
  hooks.run('parked', line, closed)
end

local function move_a_lane_back(room, id)
  local lane, place = db.first(key.lanes .. id)
  if lane then
    local lane_key = rotation.lane_key(id, lane)
    for member, order in pairs(db.as_table(db.read('ZRANGE', lane_key, 0, -1, 'WITHSCORES'))) do
      rotation.join(room, lines.at(room, lane, member), order, place)
    end
    db.delete(lane_key)
    db.write('ZREM', key.lanes .. id, lane)
  end
  open_rotation(id)
end

-- Deals with the entry at a rank of a room's rotation. If that is a lane whose first line can
-- start, it returns the line, the next line's `member`, and whether another entry follows. It
-- returns false if it had to move something instead, so that the caller looks again, and nil if
-- there is no entry.
function gates.next_line(room, rank, is_claim)
  lines.settle()
  local sole = rank == 0 and lines.sole_line(room)
  if sole and not gates.closed(sole, is_claim) then
    return sole
  end
  local entry, has_successor = rotation.at(room, rank)
  if not entry then
    return nil
  elseif gates.is_entry(entry) then
    move_a_lane_back(room, room .. entry)
    return false
  end
  local line, rival = lines.leading(room, entry)
  local closed = gates.closed(line, is_claim)
  if closed then
    park(line, closed)
    return false
  elseif is_claim and not (rival or has_successor) then
    counters.get().sole_line = line.key
  end
  return line, rival, has_successor
end

local function go_on_reviewing()
  local cursor = call.state.gates and call.state.gates.cursor
  if cursor then
    local page, next_cursor = db.scan('ZSCAN', openings.key(), cursor)
    for id in pairs(page) do
      open_rotation(id)
    end
    state.change().gates.cursor = next_cursor
    return next_cursor ~= nil
  end
end

local function begin_review()
  if openings.count() > 0 then
    state.change().gates = {version = (call.state.gates or {version = 0}).version + 1, cursor = '0'}
    go_on_reviewing()
  end
end

-- After a change of the rules, any parked line may be waiting for the wrong thing. This opens every
-- gate, a page at a time. Lines that must still wait are parked under a new version, so the old
-- rotations are never closed again, and each of their lanes gets looked at once.
function gates.review()
  deferred.add(begin_review)
end

hooks.on('tick', go_on_reviewing)
hooks.on('clock_set_back', gates.review)

return gates
