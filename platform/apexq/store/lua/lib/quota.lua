-- The rolling 24-hour quota: one bucket a minute, their running total, and what batches reserved.
-- A bucket counts until its whole minute is 24 hours old, so no window ever exceeds the limit.

local MINUTES_KEPT = DAY / MINUTE

local function this_minute()
  return math.floor(now / MINUTE)
end

local function bucket_total(bucket)
  local total = 0
  for _, executions in ipairs(call('HVALS', key.quota .. bucket)) do
    total = total + executions
  end
  return total
end

function quota.expire()
  while state.charged > 0 and state.oldest_bucket < this_minute() - MINUTES_KEPT do
    state.charged = state.charged - bucket_total(state.oldest_bucket)
    call('DEL', key.quota .. state.oldest_bucket)
    state.oldest_bucket = state.oldest_bucket + 1
  end
end

function quota.used()
  quota.expire()
  return state.charged + state.reserved
end

function quota.room()
  return shared.limit('daily_executions') - quota.used()
end

local function is_awaited()
  if memo.is_awaited == nil then
    memo.is_awaited = call('EXISTS', key.held, key.reserving) > 0
  end
  return memo.is_awaited
end

-- What a newcomer may take: held steps go first, and so does each waiting batch that now fits.
function quota.spare()
  local room = quota.room()
  if room > 0 and room < math.huge and is_awaited() then
    room = room - call('ZCARD', key.held)
    local fitting =
      call('ZRANGE', key.reserving, 0, room, 'BYSCORE', 'LIMIT', 0, PAGE, 'WITHSCORES')
    for i = 2, #fitting, 2 do
      if tonumber(fitting[i]) <= room then
        room = room - fitting[i]
      end
    end
  end
  return room
end

local function charge(job)
  if state.charged == 0 then
    state.oldest_bucket = this_minute()
  end
  state.charged = state.charged + 1
  memo.charges[job.name] = (memo.charges[job.name] or 0) + 1
end

function quota.flush()
  for name, executions in pairs(memo.charges) do
    call('HINCRBY', key.quota .. math.max(this_minute(), state.oldest_bucket), name, executions)
  end
end

local function change_reservation(job, by)
  state.reserved = state.reserved + by
  state.reserved_by[job.name] = (state.reserved_by[job.name] or 0) + by
  job.reserved = (job.reserved or 0) + by
  if state.reserved_by[job.name] == 0 then
    state.reserved_by[job.name] = nil
  end
end

-- Pays for a step, or reserves its `cost` for a batch. If there is no room, holds it and is false.
function quota.secure(job, step)
  if step.paid or job.free then
    return true
  end
  if (step.cost or 1) > (step.has_waited and quota.room() or quota.spare()) then
    step.state, memo.is_awaited = 'quota', true
    local waiting = step.cost and key.reserving or key.held
    call('ZADD', waiting, step.cost or job.order, steps.id(job, step))
    return false
  end
  if step.cost then
    change_reservation(job, step.cost)
  else
    charge(job)
  end
  step.paid, step.has_waited = true, nil
  return true
end

function quota.pay_from_reservation(job, step)
  quota.expire()
  change_reservation(job, -1)
  charge(job)
  step.paid = true
end

function quota.refund(job)
  if job.reserved then
    change_reservation(job, -job.reserved)
    job.reserved = nil
  end
end

-- When the oldest bucket expires, if any step waits for that.
function quota.next_expiry_awaited()
  if state.charged > 0 and is_awaited() then
    return (state.oldest_bucket + 1) * MINUTE + DAY
  end
end

local function next_to_release()
  local room, limit = quota.room(), shared.limit('daily_executions')
  local function first(zset, from, to)
    return call('ZRANGE', zset, from, to, 'BYSCORE', 'LIMIT', 0, 1)[1]
  end
  return room > 0 and (first(key.held, '-inf', '+inf') or first(key.reserving, 0, room))
    or first(key.reserving, limit + 1, '+inf') -- the limit was lowered: it will fail
end

-- Admits one page of held steps, as far as there is room. True if there may be more.
function quota.release()
  for _ = 1, PAGE do
    local id = next_to_release()
    if not id then
      return false
    end
    local job, step = steps.get(id)
    steps.withdraw(job, step)
    step.has_waited = true
    steps.admit(job, step)
  end
  return true
end

-- The refusal for a producer that needs `needed` executions, with the time when they will be free.
function quota.refusal(needed)
  local limit, used = shared.limit('daily_executions'), quota.used()
  local refusal = {refused = 'quota', needed = needed, used = used, limit = limit}
  if needed <= limit then
    local missing, bucket = needed - quota.room() + call('ZCARD', key.held), state.oldest_bucket
    bucket = state.charged > 0 and bucket or this_minute()
    missing = missing - bucket_total(bucket)
    while missing > 0 and bucket < this_minute() do
      bucket = bucket + 1
      missing = missing - bucket_total(bucket)
    end
    refusal.retry_at = (bucket + 1) * MINUTE + DAY
  end
  return refusal
end
