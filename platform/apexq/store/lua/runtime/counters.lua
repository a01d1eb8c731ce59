-- The app's running totals.

local counters = ...
local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('quota.ledger')
local shapes = require('shapes')

function counters.create()
  return db.put({
    order = 0, sequence = 0, flex_place = 0,
    scheduled_jobs = 0, active_batches = 0,
    charged = 0, charged_to_runs = 0, reserved = 0, reserved_by_runs = 0,
    memory_used = 0, memory_max = 0, memory_checked = 0, unchecked_bytes = 0,
    fires = 0, lateness = 0, lateness_total = 0,
  }, key.counters)
end

-- Starts again from what can be counted. The quota's past use is forgiven.
local function recount()
  damage.report(('The key %s was lost, so the quota counts from zero.'):format(key.counters))
  local totals = counters.create()
  totals.sequence = call.now * 1000 -- beyond any that a waiting step has
  totals.scheduled_jobs = db.read('ZCARD', key.live)
  totals.active_batches = db.read('HLEN', key.slots)
  ledger.recount_reserved(totals)
  return totals
end

---@return Counters
function counters.get()
  local memo = db.memo
  memo.counters = memo.counters or db.record(shapes.counters, key.counters) or recount()
  return memo.counters
end

-- A number that grows and, divided by 1000, is about the time. It has too many digits for
-- cjson and for `..`, so `db.as_text` is the way to write one.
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

-- The place for a lane that goes to the back. Most claims need no other counter, so it has a key of
-- its own, which is written at once: a number that a failed script skips does no harm.
function counters.next_turn()
  return db.read('INCR', key.rotation)
end
