-- A worker that runs many steps at once commits those that have ended, and claims more. It spreads
-- its steps over several leases, so that no record grows with their number.
--
-- In:  queue, definitions (a digest), lease (ms), exchanges, and wake if it has used up a wake
-- Out: replies, one for each exchange, and is_short if it got fewer steps than it asked for; or
--      unpublished, if the store does not have those definitions
-- Twice: each lease returns all the claims that it holds, or is gone

local claims = require('core.claims')
local definitions = require('core.definitions')
local exchanges = require('core.exchanges')
local key = require('runtime.keys')
local wakes = require('core.wakes')

local function exchange_wide(args)
  if not (definitions.act_for(args.definitions) and definitions.keep(args.definitions)) then
    return {unpublished = true}
  end
  local reply = {replies = {}, is_short = false}
  local terms = {
    queue = args.queue, definitions = args.definitions, lease = args.lease, is_wide = true,
  }
  for i, exchange in ipairs(args.exchanges) do
    exchange.take = reply.is_short and 0 or exchange.take
    local answer = exchanges.make(exchange, terms)
    local taken = answer.claims or {}
    local is_cut = #taken < exchange.take or taken[1] and claims.needs_isolation(taken[#taken])
    reply.replies[i], reply.is_short = answer, reply.is_short or is_cut or false
    claims.attach_long_texts(taken, reply)
  end
  if args.wake or reply.is_short then
    wakes.ask(args.queue)
  end
  return reply
end

local function records_read(args, names)
  names[2] = key.counters
  for _, exchange in ipairs(args.exchanges) do
    exchanges.add_records_read(exchange, names)
  end
  return names
end

return exchange_wide, records_read
