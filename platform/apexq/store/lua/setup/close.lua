-- Closes the store for a move or a restore, or opens it again.
--
-- In:  reason, or none to open it; is_to_be_replaced, if all that it holds is about to go
-- Out: state, as it was stored; or a refusal
-- Twice: the same

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('core.processes')
local state = require('runtime.state')

-- Beats would declare their schedules again, so those are no loss.
local function has_work()
  return db.exists(key.names) or db.read('ZCARD', key.live) > db.read('SCARD', key.declared)
end

return function(args)
  local is_open = args.reason and not call.state.closed
  local process = is_open and (next(processes.live(key.workers)) or next(processes.live(key.beats)))
  if process then
    return {refused = 'in_use', process = process}
  elseif is_open and args.is_to_be_replaced and has_work() then
    return {refused = 'not_empty'}
  end
  state.change().closed = args.reason
  return {state = cjson.encode(call.state)}
end
