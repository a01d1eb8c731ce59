-- The app's running totals, in one small record. A feature may keep totals of its own in it. They
-- are all derived: a rebuild starts them from nothing.

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local key = require('runtime.keys')

key.define_indexes({'counters'}) -- Counters

---@class Counters
---@field order integer that of the newest job
---@field highest_order? integer the order reached before the clock was set back
---@field sequence integer
---@field turn integer the place of the lane that last went to the back of a rotation
local SHAPE = {order = 'number', sequence = 'number', turn = 'number'}

local counters = {}

function counters.create()
  call.memo.counters = db.put({order = 0, sequence = 0, turn = 0}, key.counters)
  return call.memo.counters
end

local function replace_lost()
  damage.report(('The key %s was lost. %s'):format(key.counters, damage.REPAIR))
  local totals = counters.create()
  totals.sequence = call.now * 1000 -- beyond any number that a waiting step has
  return totals
end

local function load()
  call.memo.counters = db.record(SHAPE, key.counters) or replace_lost()
  return call.memo.counters
end

---@return Counters
function counters.get()
  return call.memo.counters or load()
end

-- Adds to a total, and returns it. A total of zero is not stored.
function counters.add(name, amount)
  local totals = counters.get()
  local total = math.max((totals[name] or 0) + amount, 0)
  totals[name] = total > 0 and total or nil
  return total
end

-- Raises a total to at least `value`.
function counters.reach(name, value)
  local totals = counters.get()
  totals[name] = math.max(totals[name] or 0, value)
end

-- A job's place among all jobs. Divided by 1,000 it is about the time, so a search can use it for
-- both. It has too many digits for cjson and for `..`, so write it with `db.as_text`.
function counters.next_order()
  local totals = counters.get()
  totals.order = math.max(totals.order + 1, call.now * 1000)
  return totals.order
end

-- A number that only grows, whatever the clock does.
function counters.next_in_sequence()
  local totals = counters.get()
  totals.sequence = totals.sequence + 1
  return totals.sequence
end

return counters
