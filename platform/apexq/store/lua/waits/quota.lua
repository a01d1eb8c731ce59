-- A step pays one execution of the daily quota as it joins its queue, and waits if there is none.
--
-- Those that wait go by rank: runs first, then by priority. Within a rank, parties take turns.

local quota = ...
local counters = require('runtime.counters')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local ledger = require('quota.ledger')
local reservation = require('waits.reservation')
local shares = require('quota.shares')
local slot = require('waits.slot')
local steps = require('jobs.steps')

local PLACES_PER_RANK = 2 ^ 44

local function lane_of(job)
  return 101 - (job.priority or 0) - (job.run and 300 or 0) .. ':' .. jobs.party(job)
end

local function last_place(lane)
  return lane:match('^[^:]+') * PLACES_PER_RANK + counters.next_turn()
end

local function remove(lane, id)
  db.write('ZREM', key.awaiting_quota, id)
  db.write('ZREM', key.held .. lane, id)
end

-- A chunk's retry may borrow from its batch's reservation. Or else a reservation that is above a
-- lowered limit would keep out the very step that it waits for.
function quota.try(job, step)
  if step.paid or job.free then
    return true
  elseif step.prepaid and reservation.spend(job) or shares.take(job, step, 1)
    or reservation.spend(job) then
    step.paid = ledger.charge(job)
    if step.prepaid or step.has_waited then -- Lua would make room even for nil
      step.prepaid, step.has_waited, step.place = nil, nil, nil
    end
  end
  return step.paid
end

function quota.park(job, step)
  local lane, id = lane_of(job), steps.id(job, step)
  step.has_waited, step.place = true, step.place or counters.next_in_sequence()
  db.write('ZADD', key.awaiting_quota, job.run and -1 or 1, id)
  db.write('ZADD', key.held .. lane, step.place, id)
  db.write('ZADD', key.held_lanes, 'NX', last_place(lane), lane)
  if step.kind == 'start' then
    slot.give_back(job)
  end
end

function quota.withdraw(job, step)
  local lane = lane_of(job)
  remove(lane, steps.id(job, step))
  db.unlist_if_empty(key.held .. lane, key.held_lanes, lane)
end

function quota.release()
  local lane, place
  return steps.release('quota', function()
    lane, place = db.first(key.held_lanes)
    if lane and shares.available(place < 0, true) > 0 then
      local first = db.read('ZRANGE', key.held .. lane, 0, 1)
      if first[2] then
        db.write('ZADD', key.held_lanes, last_place(lane), lane)
      else
        db.write('ZREM', key.held_lanes, lane)
      end
      return first[1]
    end
  end, function(id)
    remove(lane, id)
  end)
end

-- For a step that is given up before it has used its execution.
function quota.refund(job, step)
  if step.paid and not step.losses then
    ledger.refund(job, step.paid)
  end
end
