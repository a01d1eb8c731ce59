-- Who may have how much of what is left of the quota.
--
-- Runs may have all of it, and go first. Other work leaves limits.kept_for_schedules for them, and
-- leaves alone the room that frees up while a batch waits to reserve.

local shares = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('quota.ledger')
local state = require('runtime.state')

local function ceiling_for_others(totals, limit)
  if totals.scheduled_jobs == 0 or limit == math.huge then
    return limit
  end
  return limit - math.floor(limit * (call.state.limits.kept_for_schedules or 0) / 100)
end

-- The most that runs, or all other work together, may use.
function shares.ceiling(is_run)
  local limit = state.limit('daily_executions')
  return is_run and limit or ceiling_for_others(ledger.totals(), limit)
end

-- How many steps of runs wait for one execution, and how many others.
local function held()
  if not db.memo.held then
    local all = db.read('ZCARD', key.awaiting_quota)
    local of_runs = all > 0 and db.read('ZCOUNT', key.awaiting_quota, '-inf', 0) or 0
    db.memo.held = {of_runs, all - of_runs}
  end
  return db.memo.held[1], db.memo.held[2]
end

-- What is left of the whole limit, and of the part for other work than runs.
local function rooms(totals)
  local limit, used = state.limit('daily_executions'), totals.charged + totals.reserved
  local by_others = used - totals.charged_to_runs - totals.reserved_by_runs
  return limit - used, ceiling_for_others(totals, limit) - by_others
end

-- What a step may take now. One that has not waited goes after those that do.
---@param id? string its job's
function shares.available(is_run, has_waited, id)
  local totals = ledger.totals()
  local room, room_for_others = rooms(totals)
  local runs_held, others_held = held()
  if is_run then
    return has_waited and room or room - runs_held
  end
  room = math.min(room - runs_held, room_for_others)
  if totals.set_aside and totals.set_aside.id ~= id then
    room = math.min(room, totals.set_aside.slack)
  end
  return has_waited and room or room - others_held
end

-- True if the step may have so many executions, which the caller must then charge or reserve.
function shares.take(job, step, executions)
  if executions > shares.available(job.run, step.has_waited, job.id) then
    return false
  end
  local set_aside = not job.run and counters.get().set_aside
  if set_aside then
    set_aside.slack = set_aside.slack - executions
  end
  return true
end

function shares.left_by_runs()
  local totals = ledger.totals()
  return state.limit('daily_executions') - totals.charged_to_runs - totals.reserved_by_runs
end

-- From now on other work gets only the slack: the room that there is now, as far as the batch will
-- still fit once all that was charged before has expired. That takes a day at most. Runs are
-- expected to use as much again, and nothing is set aside that they would take.
---@param batch? Job nil once none waits
---@param has_had_slack? boolean it was first before, and another went ahead
function shares.set_aside_for(batch, has_had_slack)
  local totals, slack = ledger.totals(), -1
  if batch then
    local most = shares.ceiling(batch.run)
    slack = (batch.run and most or math.min(most, shares.left_by_runs())) - batch.needs
  end
  if slack < 0 then
    totals.set_aside = nil
  elseif not (totals.set_aside and totals.set_aside.id == batch.id) then
    slack = has_had_slack and 0 or math.min(slack - totals.reserved, (rooms(totals)))
    totals.set_aside = {id = batch.id, needs = batch.needs, slack = math.max(slack, 0)}
  end
end

-- Which limit keeps a job from its execution, if it is not the whole quota.
function shares.limit_met(job)
  local totals = ledger.totals()
  local room, room_for_others = rooms(totals)
  local needs = job.needs or 1
  if job.run or room < needs then
    return nil
  end
  return room_for_others < needs and 'kept_for_schedules' or totals.set_aside and 'set_aside' or nil
end

-- When the oldest bucket expires, if any step waits for that.
function shares.next_expiry_awaited()
  local oldest = ledger.totals().oldest_bucket
  if oldest and db.read('EXISTS', key.awaiting_quota, key.reserving) > 0 then
    return ledger.expiry(oldest)
  end
end

local function time_when_free(needed)
  local totals, runs_held, others_held = ledger.totals(), held()
  local room, room_for_others = rooms(totals)
  needed = needed + others_held + (totals.set_aside and totals.set_aside.needs or 0)
  local bucket = totals.oldest_bucket or call.minute
  while true do
    local total, of_runs = ledger.bucket_totals(bucket)
    room, room_for_others = room + total, room_for_others + total - of_runs
    if math.min(room - runs_held, room_for_others) >= needed or bucket >= call.minute then
      return ledger.expiry(bucket)
    end
    bucket = bucket + 1
  end
end

-- Nil if a producer may have so many executions. A refusal says when they will be free.
function shares.refusal(needed)
  if needed <= shares.available(false, false) then
    return nil
  end
  local totals, limit = ledger.totals(), state.limit('daily_executions')
  return {
    refused = 'quota', needed = needed, used = totals.charged + totals.reserved, limit = limit,
    kept = limit - shares.ceiling(false), set_aside = totals.set_aside and totals.set_aside.id,
    retry_at = needed <= shares.ceiling(false) and time_when_free(needed) or nil,
  }
end
