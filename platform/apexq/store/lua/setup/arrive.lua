-- Takes on the records that a move or a restore has brought, and begins to rebuild their indexes.
--
-- In:  state (that which came with them), lease (ms), is_restore
-- Twice: the store is no longer closed

local call = require('runtime.call')
local state = require('runtime.state')

return function(args)
  if call.state.closed then
    call.state = cjson.decode(args.state)
    local arrived = state.change()
    arrived.closed, arrived.restored_at = nil, args.is_restore and call.now or arrived.restored_at
    arrived.rebuild = {phase = 'check', lease = args.lease, is_restore = args.is_restore or nil}
  end
  return {}
end
