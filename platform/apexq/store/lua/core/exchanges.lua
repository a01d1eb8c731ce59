-- An exchange commits the outcomes of a lease's steps, and then claims more steps for that lease.

local claims = require('core.claims')
local db = require('runtime.db')
local key = require('runtime.keys')
local leases = require('core.leases')
local salvage = require('core.salvage')
local steps = require('core.steps')

---@class Exchange
---@field token string
---@field serial integer how many exchanges the worker has made under this token
---@field take integer the most steps to claim
---@field quick? table<string, true> the jobs that the worker has found quick enough for a burst
---@field outcomes Outcome[]

---@class Outcome Its other fields depend on `outcome`, which is one of these:
--  success      perhaps calls, counts, fields, result, handed_on (that result for another step to
--               read) and receipt; for a start, chunks and concurrency
--  error        error, and final if no retry may follow; perhaps delay, the least before a retry,
--               and last_fields, for its finalizer
--  later        delay, and perhaps close (a throttle's name): the job raised Retry
--  no_room      Redis is full; for a start's records also room and size: the bytes that they would
--               need since its last checkpoint, and in all
--  put_back     error: this worker cannot run the job, though another may
--  handed_back  perhaps delay: its worker is stopping, so another is to go on with it
--  start_over   a start did not go on from its checkpoint, so it must run again without one
--  unstarted    the worker did not get to it
---@field step string its id
---@field outcome string
---@field notes? table
---@field remark? string
---@field is_binding? true set by a feature: this success takes effect even if its job has ended

---@class ExchangeReply
---@field claims? table[] their fields and records may be the number of an attachment
---@field dropped? string[] the steps whose job was aborted while they ran
---@field lost? true the lease was taken away, so nothing was recorded
---@field gone? true there is no such lease, as when an exchange that ended it is sent again

local exchanges = {}

local function claims_held(lease)
  local held = {}
  for _, id in ipairs(lease.steps) do
    local job, step = salvage.step(id, 'running')
    held[#held + 1] = job and claims.describe(job, step)
  end
  return held
end

-- If it is sent twice, the lease's serial has moved on. The claims are then all that it holds.
---@param exchange Exchange
---@param terms {queue: string, definitions: string, lease: integer, is_wide?: true}
---@return ExchangeReply
function exchanges.make(exchange, terms)
  local token, serial = exchange.token, exchange.serial
  local lease = leases.get(token)
  if lease and lease.serial > serial then
    leases.extend(token, terms.lease)
    return {claims = (exchange.take > 0 or lease.is_wide) and claims_held(lease) or nil}
  elseif lease and lease.serial < serial then -- Redis has lost writes, as in a failover
    return {lost = true}
  elseif not lease and (leases.was_taken_away(token) or leases.is_missing(token)) then
    return {lost = true}
  elseif not lease and serial > 0 then
    return {gone = true}
  end

  lease = lease
    or {queue = terms.queue, definitions = terms.definitions, is_wide = terms.is_wide, steps = {}}
  lease.serial = serial + 1
  local reply, outcomes = {}, exchange.outcomes
  for i = 1, #outcomes do
    if not leases.commit(lease, outcomes[i].step, outcomes[i]) then
      reply.dropped = reply.dropped or {}
      table.insert(reply.dropped, outcomes[i].step)
    end
  end
  reply.claims = exchange.take > 0 and claims.take(lease, exchange.take, exchange.quick) or nil
  if serial > 0 and not lease.steps[1] then
    leases.drop(token)
  elseif serial == 0 and lease.steps[1] then
    db.put(lease, key.lease .. token)
    leases.extend(token, terms.lease) -- from here on, the worker's heartbeat does that
  end
  return reply
end

-- Adds the keys of the records that an exchange will read to a list.
function exchanges.add_records_read(exchange, names)
  local length, outcomes = #names + 1, exchange.outcomes
  names[length] = key.lease .. exchange.token
  for i = 1, #outcomes do
    names[length + i] = key.job .. steps.job_id(outcomes[i].step)
  end
  return names
end

return exchanges
