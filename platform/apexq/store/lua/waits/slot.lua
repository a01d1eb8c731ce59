-- A batch waits in the flex queue for one of the slots that limits.active_batches allows.

local slot = ...
local counters = require('runtime.counters')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local state = require('runtime.state')
local steps = require('jobs.steps')

function slot.free()
  return state.limit('active_batches') - counters.get().active_batches
end

local function drop(id)
  db.write('LREM', key.flex, 1, id)
end

local function is_next(step)
  return step.state == 'slot' or step.has_waited
    or not db.memo.has_joined_flex and db.read('LLEN', key.flex) == 0
end

function slot.try(job, step)
  if job.slot or job.type ~= jobs.BATCH then
    return true
  elseif slot.free() > 0 and is_next(step) then
    local totals = counters.get()
    job.slot, totals.active_batches = true, totals.active_batches + 1
    db.write('SADD', key.slots, job.id)
  end
  return job.slot
end

-- A batch that gave up its slot to wait for quota returns to the front, behind others that did.
function slot.park(job, step)
  db.memo.has_joined_flex = true
  if not step.has_waited then
    return db.write('RPUSH', key.flex, job.id)
  end
  local totals = counters.get()
  if totals.last_returned and db.read('LPOS', key.flex, totals.last_returned) then
    db.write('LINSERT', key.flex, 'AFTER', totals.last_returned, job.id)
  else
    db.write('LPUSH', key.flex, job.id)
  end
  totals.last_returned = job.id
end

function slot.withdraw(job)
  drop(job.id)
end

function slot.release()
  return steps.release('slot', function()
    return slot.free() > 0 and db.read('LINDEX', key.flex, 0)
  end, drop)
end

function slot.give_back(job)
  if job.slot then
    local totals = counters.get()
    job.slot, totals.active_batches = nil, totals.active_batches - 1
    db.write('SREM', key.slots, job.id)
    db.afterwards('slot', slot.release)
  end
end
