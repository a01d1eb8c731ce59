-- Keeps a producer's jobs in the inbox, because the store is closed for an upgrade or a repair.
--
-- In:  calls, as for submit.lua, which must all be `enqueue`
-- Out: held; or nothing, if the store is open by now; or a refusal
-- Twice: the second copy of each job is skipped, since its id exists by then

local call = require('runtime.call')
local calls = require('core.calls')
local inbox = require('core.inbox')
local state = require('runtime.state')

return function(args)
  local found = call.state
  local format = found and found.format or math.huge
  if not (format < state.FORMAT or format == state.FORMAT and found.rebuild) then
    return {}
  end
  calls.unpack(args.calls, args.attachments)
  if not inbox.add(args.calls) then
    return {refused = 'inbox_full', bytes = inbox.MOST_BYTES}
  end
  return {held = true}
end
