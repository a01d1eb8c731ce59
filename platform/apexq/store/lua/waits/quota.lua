-- A step pays one execution of the daily quota as it joins its queue, and waits if there is none.

local quota = ...
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('jobs.ledger')
local reservation = require('waits.reservation')
local slot = require('waits.slot')
local steps = require('jobs.steps')

local function drop(id)
  db.write('ZREM', key.awaiting_quota, id)
end

function quota.try(job, step)
  if step.paid or job.free then
    return true
  elseif step.prepaid and reservation.spend(job) or ledger.can_afford(step, 1) then
    ledger.charge(job)
    step.paid, step.prepaid, step.has_waited = true, nil, nil
  end
  return step.paid
end

function quota.park(job, step)
  step.has_waited = true
  db.write('ZADD', key.awaiting_quota, job.order, steps.id(job, step))
  if step.kind == 'start' then
    slot.give_back(job)
  end
end

function quota.withdraw(job, step)
  drop(steps.id(job, step))
end

function quota.release()
  return steps.release('quota', function()
    local id = db.first(key.awaiting_quota)
    return id and ledger.room() > 0 and id
  end, drop)
end
