-- The rolling 24-hour quota: one bucket a minute, their running total, and what batches reserved.
-- A bucket counts until its whole minute is 24 hours old, so no window ever exceeds the limit.
-- What schedules' runs use is also counted apart.

local ledger = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')
local shapes = require('shapes')
local tenants = require('quota.tenants')

local MINUTES_KEPT = call.DAY / call.MINUTE
ledger.RUNS = ':runs' -- a bucket's field; no job has such a name

function ledger.expiry(bucket)
  return (bucket + 1) * call.MINUTE + call.DAY
end

-- All its executions, and those of runs.
function ledger.bucket_totals(bucket)
  local total, by_name = 0, db.as_table(db.read('HGETALL', key.quota .. bucket))
  for name, executions in pairs(by_name) do
    total = total + (name == ledger.RUNS and 0 or executions)
  end
  return total, tonumber(by_name[ledger.RUNS]) or 0
end

-- The counters, once the buckets that have left the window are taken off.
---@return Counters
function ledger.totals()
  local totals = counters.get()
  while totals.oldest_bucket and totals.oldest_bucket < call.minute - MINUTES_KEPT do
    local total, of_runs = ledger.bucket_totals(totals.oldest_bucket)
    totals.charged = totals.charged - total
    totals.charged_to_runs = totals.charged_to_runs - of_runs
    db.write('DEL', key.quota .. totals.oldest_bucket)
    totals.oldest_bucket = totals.oldest_bucket + 1
    if totals.oldest_bucket > totals.newest_bucket then
      totals.charged, totals.charged_to_runs = 0, 0
      totals.oldest_bucket, totals.newest_bucket = nil, nil
    end
  end
  return totals
end

local function book(totals, job, minute, executions)
  local bucket = key.quota .. db.as_text(minute)
  totals.charged = totals.charged + executions
  db.write('HINCRBY', bucket, job.name, executions)
  if job.run then
    totals.charged_to_runs = totals.charged_to_runs + executions
    db.write('HINCRBY', bucket, ledger.RUNS, executions)
  end
  if job.tenant then
    tenants.book(job.tenant, minute * call.MINUTE, executions)
  end
end

-- Charges one execution. Returns the minute, for a refund.
function ledger.charge(job)
  local totals = ledger.totals()
  local minute = math.max(call.minute, totals.newest_bucket or 0)
  totals.oldest_bucket, totals.newest_bucket = totals.oldest_bucket or minute, minute
  book(totals, job, minute, 1)
  return minute
end

function ledger.refund(job, minute)
  local totals = ledger.totals()
  if totals.oldest_bucket and totals.oldest_bucket <= minute and minute <= totals.newest_bucket then
    book(totals, job, minute, -1)
  end
end

function ledger.reserve(job, executions)
  local totals = counters.get()
  if not job.reserved then
    db.write('SADD', key.reservations, job.id)
  end
  job.reserved, totals.reserved = (job.reserved or 0) + executions, totals.reserved + executions
  totals.reserved_by_runs = totals.reserved_by_runs + (job.run and executions or 0)
end

-- The batches that hold a reservation, and whose records are whole.
---@return Job[]
function ledger.reservers()
  local found = {}
  for _, id in ipairs(db.read('SMEMBERS', key.reservations)) do
    local job = db.record(shapes.job, key.job .. id)
    found[#found + 1] = job and job.reserved and job or nil
  end
  return found
end

-- After damage to the counters, or to the record of a batch.
function ledger.recount_reserved(totals)
  totals.reserved, totals.reserved_by_runs = 0, 0
  for _, job in ipairs(ledger.reservers()) do
    totals.reserved = totals.reserved + job.reserved
    totals.reserved_by_runs = totals.reserved_by_runs + (job.run and job.reserved or 0)
  end
end

-- After the clock was set back: what was charged in its future counts from now.
function ledger.rewind()
  local totals, minute = counters.get(), call.minute
  if (totals.newest_bucket or 0) <= minute then
    return
  end
  for bucket = math.max(totals.oldest_bucket, minute + 1), totals.newest_bucket do
    for name, executions in pairs(db.as_table(db.read('HGETALL', key.quota .. bucket))) do
      db.write('HINCRBY', key.quota .. minute, name, executions)
    end
    db.write('DEL', key.quota .. bucket)
  end
  totals.oldest_bucket, totals.newest_bucket = math.min(totals.oldest_bucket, minute), minute
end
