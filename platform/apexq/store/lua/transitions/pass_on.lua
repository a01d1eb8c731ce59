-- A worker has taken a wake that it cannot use now, and leaves one for the other workers.
--
-- In:  queue
-- Twice: the same

local wakes = require('core.wakes')

return function(args)
  wakes.ask(args.queue)
  return {}
end
