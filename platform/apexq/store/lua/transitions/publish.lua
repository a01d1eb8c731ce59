-- A worker says what it knows about its jobs.
--
-- In:  digest, definitions (JSON)
-- Twice: the same

local definitions = require('core.definitions')

return function(args)
  definitions.publish(args.digest, args.definitions)
  return {}
end
