-- A process says what it has seen of the primary's replicas.
--
-- In:  the fields of SeenReplicas, in core/replicas.lua
-- Out: failover_for (ms), if the replicas are missing
-- Twice: the same

local replicas = require('core.replicas')

return function(args)
  return {failover_for = replicas.note(args)}
end
