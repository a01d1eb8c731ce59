-- Pauses, resumes or reschedules a live trigger, or rewinds one after the clock was set back.
--
-- In:  id, name and revision (as the caller read it), and paused, rewind, or a timing, zone and
--      gap; unless it is being paused: next, and passed if its only fire time went by meanwhile
-- Out: changed, if the caller must read it again
-- Twice: the revision no longer matches

local db = require('runtime.db')
local key = require('runtime.keys')
local triggers = require('schedules.triggers')

return function(args)
  local trigger = triggers.get(args.id, args.name)
  if not trigger or trigger.revision ~= args.revision then
    return {changed = true}
  elseif not trigger.job then
    return {refused = 'damaged', name = trigger.name}
  end

  if args.timing then
    db.set_text(key.trigger .. trigger.id, 'timing', args.timing)
    trigger.zone, trigger.gap = args.zone, args.gap
    trigger.overlap = args.gap and 'wait' or trigger.overlap
  elseif args.rewind then
    triggers.rewind(trigger)
  else
    trigger.paused = args.paused or nil
  end
  if not (args.paused or trigger.ended) then
    if args.passed then
      triggers.miss(trigger, 1, args.passed)
    end
    trigger.next, trigger.error = args.next, nil
    trigger.blocked, trigger.unblocked, trigger.owed_until = nil, nil, nil
  end
  triggers.changed(trigger)
  return {}
end
