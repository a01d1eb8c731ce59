-- The beat brings one page of declared triggers into line with its declarations.
--
-- In:  beat, limits, throttles, schedules (as schedule calls), remove (names), and the digest of
--      all that is then declared, which is empty until the last page
-- Out: clashes, the names that a trigger made by a call holds; or lost, if the lock is
-- Twice: a trigger whose declaration is unchanged is left as it is

local db = require('runtime.db')
local gates = require('core.gates')
local key = require('runtime.keys')
local processes = require('core.processes')
local schedule = require('features.schedules.calls')
local state = require('runtime.state')
local throttles = require('features.throttles.gates')
local triggers = require('features.schedules.triggers')

local function is_declared(name)
  return db.read('SISMEMBER', key.declared, name) == 1
end

-- False if a trigger made by a call holds the name.
local function declare(request)
  local old = triggers.named(request.name)
  if old and not (old.declared or not old.job and is_declared(old.name)) then
    if old.ended then
      schedule.create(request)
    end
    return old.ended ~= nil
  elseif not old or old.final_state == 'DELETED' or old.declared ~= request.trigger.declared then
    schedule.create(request, old)
  end
  return true
end

return function(args)
  if processes.lock_holder() ~= args.beat then
    return {lost = true}
  end
  for _, name in ipairs(args.remove) do
    local trigger = triggers.live(name)
    if trigger and is_declared(name) then
      schedule.delete(trigger)
    end
  end
  local clashes = {}
  for _, request in ipairs(args.schedules) do
    if not declare(request) then
      table.insert(clashes, request.name)
    end
  end
  local changed = state.change()
  if args.limits.tenant_daily_executions ~= changed.limits.tenant_daily_executions then
    gates.review()
  end
  changed.limits, changed.declared = args.limits, args.digest
  throttles.declare(args.throttles)
  return {clashes = clashes}
end
