-- Makes a write for WAIT to wait for. WAIT covers only the writes of its own connection, and a
-- script that is sent again on a new connection writes nothing. A replica that has this write has
-- all the earlier ones too.

local replicas = require('core.replicas')

return function()
  replicas.mark()
  return {}
end
