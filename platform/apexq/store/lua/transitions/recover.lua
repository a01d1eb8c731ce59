-- Takes leases away, so that their steps run again or fail.
--
-- In:  tokens, from a worker whose processes died, and outcomes, by token, for those it killed;
--      or lease (ms), from a beat, for one page of the expired ones. After an outage no worker
--      could renew, so they get a whole lease to do so.
-- Out: recovered (step ids), more
-- Twice: a lease that is gone is skipped

local call = require('runtime.call')
local clock = require('core.clock')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local key = require('runtime.keys')
local leases = require('core.leases')

return function(args)
  local tokens = args.tokens
    or clock.note_report(args.lease) >= args.lease and db.page_up_to(key.expiries, call.now)
    or {}
  local recovered, outcomes = {}, args.outcomes or {}
  for _, token in ipairs(tokens) do
    for _, id in ipairs(leases.take_away(token, args.tokens ~= nil, outcomes[token])) do
      table.insert(recovered, id)
    end
    deferred.run()
    if not args.tokens and #recovered >= call.PAGE then
      return {recovered = recovered, more = true}
    end
  end
  return {recovered = recovered, more = #tokens == call.PAGE}
end
