-- In:  trigger (an id or a name); runs (how many of them to return)
-- Out: trigger, and its runs newest first; or a refusal with some names that do exist

local call = require('runtime.call')
local db = require('runtime.db')
local history = require('features.schedules.history')
local key = require('runtime.keys')
local triggers = require('features.schedules.triggers')

return function(args)
  local trigger = triggers.get(args.trigger) or triggers.named(args.trigger)
  if not trigger then
    local names = db.read('ZRANGE', key.live, 0, call.PAGE)
    return {refused = 'unknown_trigger', trigger = args.trigger, names = names}
  end
  local runs = args.runs and history.latest(trigger.name, args.runs)
  return {trigger = triggers.view(trigger), runs = runs}
end
