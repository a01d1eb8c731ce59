-- A process says what it has seen of the primary's replicas.
--
-- In:  primary, is_promoted, has_replica, has_confirmed; see core/replicas.lua
-- Out: failover_for (ms), if the replicas are missing
-- Twice: the same

local replicas = require('core.replicas')

return function(args)
  return {failover_for = replicas.note(args)}
end
