-- Takes on the records that a move or a restore has brought, and begins to rebuild their indexes.
--
-- In:  token, state (that which came with them), lease (ms), is_restore
-- Out: nothing; or a refusal, if another command has taken over
-- Twice: the store has the token

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')

return function(args)
  if call.state.closed and call.state.closed.token == args.token then
    call.state = cjson.decode(args.state)
    local arrived = state.change()
    arrived.closed, arrived.restored_at = nil, args.is_restore and call.now or arrived.restored_at
    db.delete(key.workers) -- none of them is running here
    db.delete(key.beats)
    arrived.brought_by = args.token
    arrived.rebuild = {phase = 'check', lease = args.lease, is_restore = args.is_restore or nil}
  end
  return {refused = call.state.brought_by ~= args.token and 'stage' or nil}
end
