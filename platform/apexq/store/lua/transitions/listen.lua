-- A dashboard says that it is listening to Celery's events.
--
-- In:  silence (how long that holds)
-- Twice: the same

local monitor = require('features.monitor')

return function(args)
  monitor.report(args.silence)
  return {}
end
