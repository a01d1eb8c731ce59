-- Mends one page of what a clock that was ahead left behind.
--
-- In:  lease (ms)
-- Out: more
-- Twice: finds nothing, or the next page

local call = require('runtime.call')
local hooks = require('core.hooks')
local state = require('runtime.state')

return function(args)
  local has_more = call.state.rewinding and hooks.ask('rewind', args.lease) or false
  if not has_more then
    state.change().rewinding = nil
  end
  return {more = has_more}
end
