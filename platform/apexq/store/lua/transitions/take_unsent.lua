-- A beat reports on the last Celery message that it took, and the lock's holder takes another.
--
-- In:  beat; last, with name, time and is_sent
-- Out: next, with name, time and args, if there is one
-- Twice: it gets one that it has taken again

local processes = require('core.processes')
local unsent = require('features.schedules.unsent')

return function(args)
  if args.last then
    unsent.report(args.last.name, args.last.time, args.last.is_sent)
  end
  return {next = processes.lock_holder() == args.beat and unsent.take(args.beat) or nil}
end
