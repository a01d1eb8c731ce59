-- A worker says what it knows about its jobs.
--
-- In:  digest, definitions (JSON)
-- Twice: the same

local definitions = require('queues.definitions')
local gates = require('queues.gates')

return function(args)
  definitions.publish(args.digest, args.definitions)
  gates.look_again()
  return {}
end
