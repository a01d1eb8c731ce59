-- A process that runs one step at a time commits its outcomes, and claims the next.
--
-- In:  queue, definitions (a digest), lease (ms), and the fields of an Exchange
-- Out: an ExchangeReply; or unpublished, if the store does not have those definitions
-- Twice: the same claims are returned, or the lease is gone

local claims = require('core.claims')
local definitions = require('core.definitions')
local exchanges = require('core.exchanges')
local key = require('runtime.keys')
local wakes = require('core.wakes')

local function exchange(args)
  local is_known = definitions.act_for(args.definitions)
  if not is_known or args.serial == 0 and not definitions.keep(args.definitions) then
    return {unpublished = true}
  end
  local reply = exchanges.make(args, args) -- it holds both the exchange and the terms
  local has_claims = reply.claims and reply.claims[1]
  if args.serial == 0 or not has_claims then -- it has used up a wake, or leaves the rest to others
    wakes.ask(args.queue)
  end
  return has_claims and claims.attach_long_texts(reply.claims, reply) or reply
end

local function records_read(args, names)
  names[2] = key.counters
  return exchanges.add_records_read(args, names)
end

return exchange, records_read
