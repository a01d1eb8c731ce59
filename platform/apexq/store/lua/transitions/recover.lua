-- Takes leases away, so that their steps run again or fail.
--
-- In:  tokens, from a worker whose processes died; or lease (ms), from a beat, for one page of the
--      expired ones. After an outage no worker could renew, so they get a whole lease to do so.
-- Out: recovered (step ids), more
-- Twice: a lease that is gone is skipped

local tokens = args.tokens
if not tokens then
  shared.pulse(args.lease)
  tokens = shared.steady_for() >= args.lease and shared.page_up_to(key.expiries, now) or {}
end
local recovered = {}
for _, token in ipairs(tokens) do
  recovered[#recovered + 1] = leases.take_away(token)
end
return {recovered = recovered, more = #tokens == PAGE}
