-- How much of the quota each tier may still use.
--
-- * 'run' may use all of it.
-- * 'batch' leaves `limits.kept_for_schedules` for runs while any trigger is live. It also leaves
--   enough for the steps of runs that are ready now.
-- * 'job' also leaves what the batches that have started still need, up to a tenth of the quota.

local backlog = require('core.backlog')
local call = require('runtime.call')
local counters = require('core.counters')
local hooks = require('core.hooks')
local ledger = require('features.quota.ledger')
local lines = require('core.lines')
local processes = require('core.processes')
local state = require('runtime.state')

local shares = {}

-- The most that runs, or all other work together, may use in a day.
function shares.ceiling(is_run)
  local limit = state.limit('daily_executions')
  if is_run or limit == math.huge or not ledger.totals().scheduled_jobs then
    return limit
  end
  return limit - math.floor(limit * (call.state.limits.kept_for_schedules or 0) / 100)
end

-- Runs that are paused, throttled or without a worker may not start for days. They count for `most`
-- at most, so that they lock nobody out. The same goes for the runs that a plan may be stopping.
local function count_ready_runs(most)
  local free_to_start, held_up, under_plans = 0, 0, 0
  for _, entry in ipairs(backlog.all()) do
    local line = entry.line
    if line.tier == 'run' then
      local free_line = lines.at(line.queue, line.lane, line.name .. ':free')
      local other_gates, is_per_tenant = backlog.rooms(free_line)
      if processes.is_served(line.queue) and not (next(other_gates) or is_per_tenant == true) then
        free_to_start = free_to_start + entry.steps
        under_plans = under_plans + (is_per_tenant and entry.steps or 0)
      else
        held_up = held_up + entry.steps
      end
    end
  end
  under_plans = math.min(under_plans, counters.get().ready_tenant_runs or 0)
  return free_to_start - under_plans + math.min(held_up + under_plans, most)
end

-- How many executions a tier may have now. Once that is surely `enough`, it may return less than
-- the exact number. If it is not enough, though some of the quota is left, it also says who that is
-- for.
---@return number, 'kept_for_schedules'|'runs'|'batches'|nil
function shares.room(tier, enough)
  local limit = state.limit('daily_executions')
  if limit == math.huge then
    return limit
  end
  -- Far from the limit, it is enough to assume the most that the other tiers could be owed.
  local totals, kept = counters.get(), call.state.limits.kept_for_schedules or 0
  local at_least = limit * (0.9 - kept / 100) - (totals.charged or 0) - (totals.ready_runs or 0) - 1
  if at_least >= enough then
    return at_least
  end
  local left = limit - (ledger.totals().charged or 0)
  if tier == 'run' then
    return left
  end
  local memo, tenth = call.memo, math.floor(limit / 10)
  memo.for_runs = memo.for_runs or totals.ready_runs and count_ready_runs(tenth)
  memo.for_batches = memo.for_batches or tier == 'job' and hooks.ask('still_needed', tenth)
  local for_runs = math.min(totals.ready_runs or 0, memo.for_runs or 0)
  local for_batches = tier == 'job' and math.min(tenth, memo.for_batches) or 0
  local left_for_others = left - limit + shares.ceiling(false) + (totals.charged_to_runs or 0)
  local room = math.min(left - for_runs, left_for_others) - for_batches
  if room >= enough or left < enough then
    return room
  end
  return room, left_for_others < enough and 'kept_for_schedules'
    or left - for_runs < enough and 'runs' or 'batches'
end

-- When the oldest charges stop counting, if there are any.
function shares.next_expiry()
  local oldest = ledger.totals().oldest_bucket
  return oldest and ledger.expiry(oldest)
end

-- When the tier 'job' will have `needed` executions, if nothing else starts meanwhile.
function shares.time_when_free(needed)
  local totals, room = ledger.totals(), shares.room('job', math.huge)
  local left = state.limit('daily_executions') - (totals.charged or 0)
  local used_by_others = (totals.charged or 0) - (totals.charged_to_runs or 0)
  local left_for_others = shares.ceiling(false) - used_by_others
  local held_back = math.min(left, left_for_others) - room
  for bucket = totals.oldest_bucket or 1, totals.newest_bucket or 0 do
    local total, of_runs = ledger.bucket_totals(bucket)
    left, left_for_others = left + total, left_for_others + total - of_runs
    if math.min(left, left_for_others) - held_back >= needed then
      return ledger.expiry(bucket)
    end
  end
  return ledger.expiry(math.floor(call.now / call.MINUTE))
end

return shares
