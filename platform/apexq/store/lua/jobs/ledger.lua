-- The rolling 24-hour quota: one bucket a minute, their running total, and what batches reserved.
-- A bucket counts until its whole minute is 24 hours old, so no window ever exceeds the limit.

local ledger = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')

local MINUTES_KEPT = call.DAY / call.MINUTE

local function this_minute()
  return math.floor(call.now / call.MINUTE)
end

local function expiry(bucket)
  return (bucket + 1) * call.MINUTE + call.DAY
end

local function bucket_total(bucket)
  local total = 0
  for _, executions in ipairs(db.read('HVALS', key.quota .. bucket)) do
    total = total + executions
  end
  return total
end

-- The counters, once the buckets that have left the window are taken off.
function ledger.expire()
  local totals = counters.get()
  while totals.charged > 0 and totals.oldest_bucket < this_minute() - MINUTES_KEPT do
    totals.charged = math.max(totals.charged - bucket_total(totals.oldest_bucket), 0)
    db.write('DEL', key.quota .. totals.oldest_bucket)
    totals.oldest_bucket = totals.oldest_bucket + 1
  end
  return totals
end

function ledger.used()
  local totals = ledger.expire()
  return totals.charged + totals.reserved
end

function ledger.room()
  return state.limit('daily_executions') - ledger.used()
end

local function is_awaited()
  if db.memo.is_quota_awaited == nil then
    db.memo.is_quota_awaited = db.read('EXISTS', key.awaiting_quota, key.reserving) > 0
  end
  return db.memo.is_quota_awaited
end

-- What a newcomer may take: held steps go first, and so does each waiting batch that now fits.
function ledger.spare()
  local room = ledger.room()
  if room > 0 and room < math.huge and is_awaited() then
    room = room - db.read('ZCARD', key.awaiting_quota)
    local fitting =
      db.read('ZRANGE', key.reserving, 0, room, 'BYSCORE', 'LIMIT', 0, call.PAGE, 'WITHSCORES')
    for i = 2, #fitting, 2 do
      if tonumber(fitting[i]) <= room then
        room = room - fitting[i]
      end
    end
  end
  return room
end

function ledger.can_afford(step, executions)
  return executions <= (step.has_waited and ledger.room() or ledger.spare())
end

local last_minute, last_minute_text -- writing a number as text is slow

function ledger.charge(job)
  local totals = ledger.expire()
  if totals.charged == 0 then
    totals.oldest_bucket = this_minute()
  end
  totals.charged = totals.charged + 1
  local minute = math.max(this_minute(), totals.oldest_bucket)
  if minute ~= last_minute then
    last_minute, last_minute_text = minute, tostring(minute)
  end
  db.write('HINCRBY', key.quota .. last_minute_text, job.name, 1)
end

-- When the oldest bucket expires, if any step waits for that.
function ledger.next_expiry_awaited()
  local totals = counters.get()
  return totals.charged > 0 and is_awaited() and expiry(totals.oldest_bucket) or nil
end

-- The refusal for a producer that needs `needed` executions, with the time when they will be free.
function ledger.refusal(needed)
  local limit, totals = state.limit('daily_executions'), ledger.expire()
  local refusal = {refused = 'quota', needed = needed, used = ledger.used(), limit = limit}
  if needed <= limit then
    local bucket = totals.charged > 0 and totals.oldest_bucket or this_minute()
    local missing = needed - ledger.room() + db.read('ZCARD', key.awaiting_quota)
    missing = missing - bucket_total(bucket)
    while missing > 0 and bucket < this_minute() do
      bucket = bucket + 1
      missing = missing - bucket_total(bucket)
    end
    refusal.retry_at = expiry(bucket)
  end
  return refusal
end
