-- Changes the named parts of a tenant's plan. `false` puts a part back to its default.
--
-- In:  tenant; changes, with any of weight, daily_executions, is_paused and throttles; and
--      known_throttles, which says for each in the caller's code whether it is per tenant
-- Out: nothing, or a refusal
-- Twice: the same

local hooks = require('core.hooks')
local limits = require('features.throttles.limits')
local plans = require('core.plans')
local throttles = require('features.throttles.gates')

-- An override that is 'unlimited' stays, since it lifts the limit that it overrides.
local function merge(into, changes)
  for name, value in pairs(changes) do
    if type(value) == 'table' then
      value = merge(type(into[name]) == 'table' and into[name] or {}, value)
    end
    into[name] = value or nil
  end
  return next(into) and into
end

local function refusal_of(name, known)
  local rule = limits.rule(name)
  if not rule and known[name] == nil then
    return {refused = 'unknown_throttle', name = name, names = throttles.names(), known = known}
  elseif not (rule and rule.per_tenant or known[name]) then
    return {refused = 'shared_throttle', name = name}
  end
end

return function(args)
  for name, override in pairs(args.changes.throttles or {}) do
    local refusal = override and refusal_of(name, args.known_throttles)
    if refusal then
      return refusal
    end
  end
  plans.change(args.tenant, function(plan)
    merge(plan, args.changes)
  end)
  hooks.run('paused')
  return {}
end
