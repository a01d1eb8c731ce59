-- The beat brings one page of declared triggers into line with its declarations.
--
-- In:  beat, limits, throttles, schedules (as schedule calls), remove (names), and the digest of
--      all that is then declared, which is empty until the last page
-- Out: clashes, the names that a trigger made by a call holds; or lost, if the lock is
-- Twice: a trigger whose declaration is unchanged is left as it is

local db = require('runtime.db')
local gates = require('queues.gates')
local key = require('runtime.keys')
local processes = require('runtime.processes')
local state = require('runtime.state')
local triggers = require('schedules.triggers')

local function is_declared(name)
  return db.read('SISMEMBER', key.declared, name) == 1
end

-- False if a trigger made by a call holds the name.
local function declare(schedule)
  local old = triggers.named(schedule.name)
  if old and not (old.declared or not old.job and is_declared(old.name)) then
    if old.ended then
      triggers.create(schedule)
    end
    return old.ended ~= nil
  elseif not old or old.final_state == 'DELETED' or old.declared ~= schedule.trigger.declared then
    triggers.create(schedule, old)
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
      triggers.delete(trigger)
    end
  end
  local clashes = {}
  for _, schedule in ipairs(args.schedules) do
    if not declare(schedule) then
      table.insert(clashes, schedule.name)
    end
  end
  local changed = state.change()
  changed.limits, changed.throttles, changed.declared = args.limits, args.throttles, args.digest
  if args.digest ~= '' then
    gates.look_again()
  end
  return {clashes = clashes}
end
