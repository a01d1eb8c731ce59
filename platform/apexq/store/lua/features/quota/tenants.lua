-- Each tenant's use of the quota, and the gate of a tenant that has a quota of its own.
--
-- Charges are kept in buckets, each named by its last minute. A bucket normally covers one minute,
-- like those of the app's quota, so that the two add up. In a very busy app that would take too
-- much memory, so there a tenant without a quota has a bucket for each hour.

local backlog = require('core.backlog')
local call = require('runtime.call')
local clock = require('core.clock')
local counters = require('core.counters')
local db = require('runtime.db')
local gates = require('core.gates')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local ledger = require('features.quota.ledger')
local plans = require('core.plans')
local rebuild = require('core.rebuild')
local state = require('runtime.state')
local timers = require('core.timers')

key.define_records({'tenant_charges:'}) -- <minute since the epoch> hash: tenant -> its executions
key.define_indexes({'tenant_use'}) -- zset: tenant by its executions in the last day

---@class Plan
---@field daily_executions? integer|'unlimited'

---@class Counters
---@field minute_timed? integer the last minute in which a minute's bucket was given its timer
---@field hour_timed? integer the same for an hour's bucket

local tenants = {}

local VERY_BUSY = 1e6 -- executions in the last day

local function gate_of(tenant)
  return 'tenant-quota:' .. tenant
end

function tenants.limit(tenant)
  local own = plans.of(tenant).daily_executions
  return own == 'unlimited' and math.huge or own or state.limit('tenant_daily_executions')
end

function tenants.used(tenant)
  return tonumber(db.read('ZSCORE', key.tenant_use, tenant)) or 0
end

local function room(tenant)
  local limit = tenants.limit(tenant)
  return limit < math.huge and math.max(limit - tenants.used(tenant), 0) or limit
end

local timer

-- Takes off one page of a bucket that is a day old.
timer = timers.define('tenant_charges', function(bucket)
  local page = db.read('HRANDFIELD', key.tenant_charges .. bucket, call.PAGE, 'WITHVALUES')
  for tenant, executions in pairs(db.as_table(page)) do
    db.add_score(key.tenant_use, tenant, -executions)
    db.write('HDEL', key.tenant_charges .. bucket, tenant)
    gates.open(gate_of(tenant))
  end
  call.work_left = call.work_left - #page / 2
  if #page == 2 * call.PAGE then
    timer.set(bucket, call.now)
  end
end)

-- Follows `ledger.charge`, which has chosen the minute.
function tenants.charge(tenant)
  local totals = counters.get()
  local minute = totals.newest_bucket
  local bucket, timed = minute, 'minute_timed'
  if totals.charged > VERY_BUSY and tenants.limit(tenant) == math.huge then
    bucket, timed = minute - minute % 60 + 59, 'hour_timed'
  end
  if totals[timed] ~= minute then
    totals[timed] = minute
    timer.set(bucket, ledger.expiry(bucket))
  end
  db.add_score(key.tenant_use, tenant, 1)
  db.add(key.tenant_charges .. db.as_text(bucket), tenant, 1)
end

local function may_any_have_a_limit()
  return counters.get().limiting_plans or call.state.limits.tenant_daily_executions
end

local function is_used_up(line)
  return line.tenant and line.tier ~= 'free' and may_any_have_a_limit() and room(line.tenant) < 1
end

gates.define({
  closed = function(line)
    if is_used_up(line) then
      return {gate = gate_of(line.tenant), opens_at = math.huge, wait = {reason = 'tenant_quota'}}
    end
  end,
  add_room = function(line, rooms)
    if line.tenant and line.tier ~= 'free' then
      rooms[gate_of(line.tenant)] = room(line.tenant)
    end
    return may_any_have_a_limit() and 'plan'
  end,
})

hooks.on('is_stopped', is_used_up)

hooks.on('plan_changed', function(tenant)
  gates.open(gate_of(tenant))
end)

-- When the tenant will have so many more executions, if it starts nothing meanwhile.
local function time_when_freed(tenant, executions)
  for _, bucket in ipairs(db.read('ZRANGE', timer.key(), 0, 24 * 61)) do
    executions = executions - (db.read('HGET', key.tenant_charges .. bucket, tenant) or 0)
    if executions <= 0 then
      return ledger.expiry(tonumber(bucket))
    end
  end
  return ledger.expiry(math.floor(call.now / call.MINUTE))
end

-- As for the app's quota, what is left must cover the submit and the tenant's ready steps.
hooks.on('check_submit', function(requests)
  if not may_any_have_a_limit() then
    return nil
  end
  local submitted, needs = {}, {}
  for _, request in ipairs(requests) do
    local tenant = request.job.tenant
    if tenant then
      submitted[tenant] = (submitted[tenant] or 0) + 1
      needs[tenant] = not request.hold and submitted[tenant] or needs[tenant]
    end
  end
  for tenant, needed in pairs(needs) do
    local limit, ahead = tenants.limit(tenant), backlog.of_tenant(tenant)
    local lacking = limit < math.huge and tenants.used(tenant) + ahead + needed - limit or 0
    if lacking > 0 then
      return {
        refused = 'quota', tenant = tenant, needed = needed, ahead = ahead, kept = 0,
        used = tenants.used(tenant), limit = limit,
        retry_at = needed <= limit and time_when_freed(tenant, lacking) or nil,
      }
    end
  end
end)

hooks.on('rewind', function()
  return clock.bring_back(timer.key(), call.now + call.DAY + call.HOUR)
end)

-- HSCAN repeats no field here, because nothing changes the hash during a rebuild.
rebuild.index_with('tenant_charges', function(bucket, cursor)
  local page, next_cursor = db.scan('HSCAN', key.tenant_charges .. bucket, cursor)
  for tenant, executions in pairs(page) do
    db.add_score(key.tenant_use, tenant, tonumber(executions))
  end
  timer.set(bucket, ledger.expiry(tonumber(bucket)))
  return next_cursor
end)

return tenants
