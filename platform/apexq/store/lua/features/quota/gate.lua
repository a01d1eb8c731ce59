-- The daily quota is a gate, with one for each tier. A step is charged one execution as it starts.
-- It is not charged again if it is handed back or loses its worker.

local backlog = require('core.backlog')
local deferred = require('runtime.deferred')
local gates = require('core.gates')
local hooks = require('core.hooks')
local ledger = require('features.quota.ledger')
local lifecycle = require('core.lifecycle')
local shares = require('features.quota.shares')
local state = require('runtime.state')
local tenants = require('features.quota.tenants')

local GATES = {run = 'quota:run', batch = 'quota:batch', job = 'quota:job'}

-- Nil if a step of this tier may start.
local function wait_of(tier)
  if GATES[tier] then
    local room, kept_for = shares.room(tier, 1)
    return room < 1 and {reason = 'quota', limit = kept_for, opens_at = shares.next_expiry()} or nil
  end
end

hooks.on('holds_tier', wait_of)

gates.define({
  closed = function(line)
    local wait = wait_of(line.tier)
    return wait and {gate = GATES[line.tier], opens_at = wait.opens_at or math.huge, wait = wait}
  end,
  add_room = function(line, room)
    if GATES[line.tier] then
      room[GATES[line.tier]] = math.max(shares.room(line.tier, math.huge), 0)
    end
  end,
})

hooks.on('started', function(job, step, _, line)
  if GATES[line.tier] then
    step.charged = true
    ledger.charge(job)
    if job.tenant then
      tenants.charge(job.tenant)
    end
  end
end)

hooks.on('stopped', function(_, step, outcome)
  if outcome.outcome == 'error' or outcome.outcome == 'later' then
    step.charged = nil
  end
end)

-- Besides time, many things can make room: a higher limit, an abort, or the end of a trigger.
hooks.on('tick', function()
  for tier, gate in pairs(GATES) do
    if next(gates.waiting_at(gate)) and not wait_of(tier) then
      gates.open(gate)
    end
  end
end)

local function fail_if_too_large(job)
  local most, limit = shares.ceiling(job.run), 'limits.daily_executions'
  if job.tenant and tenants.limit(job.tenant) < most then
    most, limit = tenants.limit(job.tenant), "its tenant's quota"
  elseif most < shares.ceiling(true) then
    limit = limit .. ', less limits.kept_for_schedules'
  end
  if not job.ended and job.total + 1 > most then
    local message = 'The batch needs %d more executions, and may use %d a day at most (%s). '
      .. 'Raise the limit and retry the job, or submit it again with a larger scope.'
    message = message:format(job.total + 1, most, limit)
    lifecycle.fail(job, 'start', {type = 'LimitExceeded', message = message})
  end
end

hooks.on_with('total', 'succeeded', function(job, step)
  if step.kind == 'start' then
    deferred.add(fail_if_too_large, job)
  end
end)

-- What is left must cover the submit, up to its last job that may not be held, and also the ready
-- steps of each such job's own tenant.
hooks.on('check_submit', function(requests)
  local limit, needed, ahead, is_counted = state.limit('daily_executions'), 0, 0, {}
  for place = 1, limit < math.huge and #requests or 0 do
    local tenant = requests[place].job.tenant
    if not requests[place].hold then
      needed = place
      if not is_counted[tenant or true] then
        is_counted[tenant or true], ahead = true, math.max(ahead, backlog.of_tenant(tenant))
      end
    end
  end
  if needed == 0 then
    return nil
  end
  local room, kept_for = shares.room('job', needed + ahead)
  if room < needed + ahead then
    local ceiling = shares.ceiling(false)
    return {
      refused = 'quota', needed = needed, ahead = ahead, used = ledger.totals().charged or 0,
      limit = limit, kept = limit - ceiling, kept_for = kept_for,
      retry_at = needed <= ceiling and shares.time_when_free(needed + ahead) or nil,
    }
  end
end)

hooks.on('health', function(health)
  health.held_for_quota = 0
  for _, entry in ipairs(backlog.all()) do
    health.held_for_quota = health.held_for_quota + (wait_of(entry.line.tier) and entry.steps or 0)
  end
end)
