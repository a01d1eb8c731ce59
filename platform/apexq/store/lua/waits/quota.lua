-- A step pays one execution of the daily quota as it joins its queue, and waits if there is none.

local quota = ...
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('quota.ledger')
local reservation = require('waits.reservation')
local shares = require('quota.shares')
local slot = require('waits.slot')
local steps = require('jobs.steps')

local function drop(id)
  db.write('ZREM', key.awaiting_quota, id)
end

-- A chunk's retry may borrow from its batch's reservation. Or else a reservation that is above a
-- lowered limit would keep out the very step that it waits for.
function quota.try(job, step)
  if step.paid or job.free then
    return true
  elseif step.prepaid and reservation.spend(job) or shares.take(job, step, 1)
    or reservation.spend(job) then
    step.paid, step.prepaid, step.has_waited, step.place = ledger.charge(job), nil, nil, nil
  end
  return step.paid
end

function quota.park(job, step)
  step.has_waited = true
  db.write('ZADD', key.awaiting_quota, shares.place(job, step, job.priority), steps.id(job, step))
  if step.kind == 'start' then
    slot.give_back(job)
  end
end

function quota.withdraw(job, step)
  drop(steps.id(job, step))
end

function quota.release()
  return steps.release('quota', function()
    local id, place = db.first(key.awaiting_quota)
    return id and shares.available(place < 0, true) > 0 and id
  end, drop)
end

-- For a step that is given up before it has used its execution.
function quota.refund(job, step)
  if step.paid and not step.losses then
    ledger.refund(job, step.paid)
  end
end
