-- Tenants, each with its plan and its figures.
--
-- In:  tenant, for that one alone; or after, for a page of those with a plan whose names follow it
-- Out: tenants

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local plans = require('core.plans')
local quotas = require('features.quota.tenants')
local waiting = require('core.waiting')

local function view(tenant)
  local limit = quotas.limit(tenant)
  return {
    name = tenant, plan = plans.of(tenant), waiting = waiting.of_tenant(tenant),
    used = quotas.used(tenant), limit = limit < math.huge and limit or nil,
  }
end

return function(args)
  local names = args.tenant and {args.tenant}
    or db.read('ZRANGE', key.planned, '(' .. args.after, '+', 'BYLEX', 'LIMIT', 0, call.PAGE)
  for i, name in ipairs(names) do
    names[i] = view(name)
  end
  return {tenants = names}
end
