-- A tenant's plan: how it differs from other tenants. Most tenants have none.

local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')

key.define_records({'plans'}) -- hash: tenant -> Plan
key.define_indexes({'planned'}) -- zset of the tenants that have a plan, in the order of their names

---@class Plan Each feature describes the fields that it reads.
local SHAPE = {}

-- These spare an app without plans from looking for any.
---@class Counters
---@field plans? integer
---@field limiting_plans? integer those that can keep a tenant's steps from starting

local plans = {}

local NONE = {}

---@return Plan
function plans.of(tenant)
  return tenant and counters.get().plans and db.record(SHAPE, key.plans, tenant) or NONE
end

local function count(plan, by)
  counters.add('plans', next(plan) and by or 0)
  counters.add('limiting_plans', (plan.is_paused or plan.daily_executions) and by or 0)
end

local function index(tenant, plan)
  count(plan, 1)
  if next(plan) then
    db.write('ZADD', key.planned, 0, tenant)
  else
    db.write('ZREM', key.planned, tenant)
  end
  hooks.run('plan_indexed', tenant, plan)
end

-- Calls `edit` on a copy of the tenant's plan, and stores that.
function plans.change(tenant, edit)
  local old = plans.of(tenant)
  local new = cmsgpack.unpack(cmsgpack.pack(old))
  edit(new)
  db.put(next(new) and new or nil, key.plans, tenant)
  count(old, -1)
  index(tenant, new)
  hooks.run('plan_changed', tenant, old, new)
end

-- For a rebuild. A scan may repeat a tenant.
function plans.reindex(_, cursor)
  local page, next_cursor = db.scan('HSCAN', key.plans, cursor)
  for tenant in pairs(page) do
    local plan = not db.read('ZSCORE', key.planned, tenant) and db.record(SHAPE, key.plans, tenant)
    if plan then
      index(tenant, plan)
    end
  end
  return next_cursor
end

return plans
