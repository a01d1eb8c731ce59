-- What has been used of the rolling 24-hour quota: one bucket for each minute, and their total.
-- A bucket counts until its whole minute is 24 hours old, so no window ever exceeds the limit.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local rebuild = require('core.rebuild')

key.define_records({
  'quota:', -- <minute since the epoch> hash: job name -> executions; also RUNS -> those of runs
})

---@class Counters
---@field charged? integer the sum of the buckets
---@field charged_to_runs? integer
---@field oldest_bucket? integer
---@field newest_bucket? integer

local ledger = {}

ledger.RUNS = ':runs' -- no job has such a name

local function this_minute()
  return math.floor(call.now / call.MINUTE)
end

-- When a bucket stops counting.
function ledger.expiry(bucket)
  return (bucket + 1) * call.MINUTE + call.DAY
end

-- All the executions in a bucket, and those of runs.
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
  while totals.oldest_bucket and ledger.expiry(totals.oldest_bucket) <= call.now do
    local total, of_runs = ledger.bucket_totals(totals.oldest_bucket)
    counters.add('charged', -total)
    counters.add('charged_to_runs', -of_runs)
    db.delete(key.quota .. totals.oldest_bucket)
    totals.oldest_bucket = totals.oldest_bucket + 1
    if totals.oldest_bucket > totals.newest_bucket then
      totals.charged, totals.charged_to_runs = nil, nil
      totals.oldest_bucket, totals.newest_bucket = nil, nil
    end
  end
  return totals
end

-- Charges one execution.
function ledger.charge(job)
  local totals = counters.get()
  if call.now >= ((totals.newest_bucket or 0) + 1) * call.MINUTE then
    ledger.totals().newest_bucket = this_minute()
    totals.oldest_bucket = totals.oldest_bucket or totals.newest_bucket
  end
  local bucket = key.quota .. db.as_text(totals.newest_bucket)
  totals.charged = (totals.charged or 0) + 1
  db.add(bucket, job.name, 1)
  if job.run then
    counters.add('charged_to_runs', 1)
    db.add(bucket, ledger.RUNS, 1)
  end
end

-- What was charged in the future of a clock that has been set back counts from now.
hooks.on('clock_set_back', function()
  local totals, minute = counters.get(), this_minute()
  if (totals.newest_bucket or 0) <= minute then
    return
  end
  for bucket = math.max(totals.oldest_bucket, minute + 1), totals.newest_bucket do
    for name, executions in pairs(db.as_table(db.read('HGETALL', key.quota .. bucket))) do
      db.add(key.quota .. minute, name, tonumber(executions))
    end
    db.delete(key.quota .. bucket)
  end
  totals.oldest_bucket, totals.newest_bucket = math.min(totals.oldest_bucket, minute), minute
end)

hooks.on('trim', function()
  ledger.totals()
end)

rebuild.index_with('quota', function(minute)
  local totals, bucket = counters.get(), tonumber(minute)
  local total, of_runs = ledger.bucket_totals(bucket)
  counters.add('charged', total)
  counters.add('charged_to_runs', of_runs)
  counters.reach('newest_bucket', bucket)
  totals.oldest_bucket = math.min(totals.oldest_bucket or bucket, bucket)
end)

return ledger
