-- The pause of one tenant, which is a gate.

local counters = require('core.counters')
local db = require('runtime.db')
local gates = require('core.gates')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local plans = require('core.plans')

key.define_indexes({'paused_tenants'}) -- set

---@class Plan
---@field is_paused? true

local MOST_NAMED = 100

local function gate_of(tenant)
  return 'tenant-pause:' .. tenant
end

gates.define({
  closed = function(line)
    if line.tenant and plans.of(line.tenant).is_paused then
      return {gate = gate_of(line.tenant), opens_at = math.huge, wait = {reason = 'tenant_pause'}}
    end
  end,
  add_room = function(line, room)
    if plans.of(line.tenant).is_paused then
      room[gate_of(line.tenant)] = 0
    end
    return counters.get().limiting_plans and 'plan'
  end,
})

hooks.on('is_stopped', function(line)
  return plans.of(line.tenant).is_paused
end)

hooks.on('plan_indexed', function(tenant, plan)
  db.write(plan.is_paused and 'SADD' or 'SREM', key.paused_tenants, tenant)
end)

hooks.on('plan_changed', function(tenant)
  gates.open(gate_of(tenant))
end)

hooks.on('health', function(health)
  health.paused_tenants = db.read('SSCAN', key.paused_tenants, 0, 'COUNT', MOST_NAMED)[2]
end)
