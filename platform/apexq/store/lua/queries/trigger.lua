-- In:  trigger (an id or a name); runs (how many of them to return)
-- Out: trigger, and its runs newest first; or a refusal with some names that do exist

local trigger = triggers.find(args.trigger)
if not trigger then
  local names = call('ZRANGE', key.live, 0, PAGE)
  return {refused = 'unknown_trigger', trigger = args.trigger, names = names}
end
return {trigger = triggers.view(trigger), runs = runs.latest(trigger.name, args.runs or 0)}
