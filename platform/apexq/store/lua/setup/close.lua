-- Closes the store for a move or a restore, changes why it is closed, or opens it again.
--
-- In:  token (of the command); closure, or none to open it; takes_over, the stages in which another
--      command may have left it, with 'open' if it may be open; is_to_be_replaced
-- Out: state, as it is stored; or a refusal
-- Twice: the same

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('core.processes')
local state = require('runtime.state')

---@class Closure
---@field token string only the command that has it may go on
---@field stage 'filling'|'leaving'|'left'|'restoring'
---@field reason string what callers are told

-- Beats would declare their schedules again, so those are no loss.
local function has_work()
  return db.exists(key.names) or db.exists(key.plans)
    or db.read('ZCARD', key.live) > db.read('SCARD', key.declared)
end

return function(args)
  local closed = call.state.closed
  local stage = closed and closed.stage or 'open'
  if not (args.takes_over[stage] or closed and closed.token == args.token) then
    return {refused = 'stage', reason = closed and closed.reason}
  end
  local process = not closed
    and (next(processes.live(key.workers)) or next(processes.live(key.beats)))
  if process and args.closure then
    return {refused = 'in_use', process = process}
  elseif not closed and args.is_to_be_replaced and has_work() then
    return {refused = 'not_empty'}
  end
  state.change().closed = args.closure
  return {state = cjson.encode(call.state)}
end
