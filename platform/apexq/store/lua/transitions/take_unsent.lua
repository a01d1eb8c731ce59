-- A beat says which Celery message it has sent, and the holder of the lock takes the next.
--
-- In:  beat; sent, the name and time of the last one that it took
-- Out: next, with name, time and args, if there is one
-- Twice: it gets one that it has taken again

local processes = require('core.processes')
local unsent = require('features.schedules.unsent')

return function(args)
  if args.sent then
    unsent.remove(args.sent.name, args.sent.time)
  end
  return {next = processes.lock_holder() == args.beat and unsent.take(args.beat) or nil}
end
