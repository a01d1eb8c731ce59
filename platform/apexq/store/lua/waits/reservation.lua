-- Before its chunks, a batch reserves all the executions that it still needs, so that it never
-- stalls half done. It waits for them without a slot.

local reservation = ...
local counters = require('runtime.counters')
local db = require('runtime.db')
local errors = require('jobs.errors')
local key = require('runtime.keys')
local ledger = require('jobs.ledger')
local shapes = require('shapes')
local slot = require('waits.slot')
local state = require('runtime.state')
local steps = require('jobs.steps')

local function drop(id)
  db.write('ZREM', key.reserving, id)
end

local function stored(job)
  return job.reserved and db.record(shapes.reservation, key.reservations, job.id)
end

local function adjust(reserved, by)
  local totals = counters.get()
  reserved.left, totals.reserved = reserved.left + by, totals.reserved + by
end

function reservation.try(job, step)
  if job.needs and ledger.can_afford(step, job.needs) then
    adjust(db.put({name = job.name, left = 0}, key.reservations, job.id), job.needs)
    job.needs, job.reserved, step.has_waited = nil, true, nil
  end
  return not job.needs
end

function reservation.park(job, step)
  step.has_waited = true
  db.write('ZADD', key.reserving, job.needs, job.id)
  slot.give_back(job)
  if job.needs > state.limit('daily_executions') then
    db.afterwards('reservation', reservation.release)
  end
end

function reservation.withdraw(job)
  drop(job.id)
end

local function fail_one_too_large()
  local limit = state.limit('daily_executions')
  local message = 'The batch needs %d more executions, and limits.daily_executions is %d. '
    .. 'Raise the limit and retry the job, or submit it again with a larger scope.'
  local id = limit < math.huge and db.first(key.reserving, limit + 1)
  if id then
    local job = steps.find(id, 'reservation')
    drop(id)
    if job then
      local failure = {type = 'LimitExceeded', message = message:format(job.needs, limit)}
      errors.fail_job(job, 'start', failure)
    end
    db.flush()
  end
  return id
end

-- Steps that wait for one execution go first.
function reservation.release()
  return fail_one_too_large() and true or steps.release('reservation', function()
    return db.read('EXISTS', key.awaiting_quota) == 0 and db.first(key.reserving, 0, ledger.room())
  end, drop)
end

-- Takes one execution out of the batch's reservation. False if it has none.
function reservation.spend(job)
  local reserved = stored(job)
  if reserved and reserved.left > 0 then
    adjust(reserved, -1)
    return true
  end
  return false
end

function reservation.refund(job)
  local reserved = stored(job)
  if reserved then
    adjust(reserved, -reserved.left)
    db.put(nil, key.reservations, job.id)
  end
  job.reserved = nil
end
