-- What the store remembers about the primary's replicas. A process that has just started needs this
-- to tell a primary that never had a replica from one that has lost it.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'replicas'}) -- Replicas; missing if there has never been one
key.define_indexes({'written'}) -- its value means nothing

---@class Replicas
---@field primary string the replication id of the last primary that had a replica
---@field missing_since? integer set while no replica confirms writes
local REPLICAS = {primary = 'string'}

-- For this long after the replicas have gone missing, a failover may be under way.
local FAILOVER = call.MINUTE

---@class SeenReplicas What a process has seen.
---@field primary string its replication id
---@field is_promoted boolean it has been a replica itself
---@field has_replica boolean one is connected and has copied the data
---@field has_confirmed? boolean whether one confirmed a write just now, if that was tried

local replicas = {}

-- Returns nil if no replica is missing. Otherwise it returns for how much longer a failover may be
-- under way, which may be zero.
---@param seen SeenReplicas
function replicas.note(seen)
  local known = db.record(REPLICAS, key.replicas)
  if seen.has_confirmed or seen.has_replica and not (known and known.missing_since) then
    known = db.put({primary = seen.primary}, key.replicas)
    if seen.has_confirmed ~= false then
      return nil
    end
  elseif not known then
    return nil
  end
  local is_failover_over = seen.is_promoted and seen.primary ~= known.primary
  local latest = is_failover_over and call.now - FAILOVER or call.now
  known.missing_since = math.min(known.missing_since or latest, latest)
  return math.max(known.missing_since + FAILOVER - call.now, 0)
end

function replicas.mark()
  db.write('SET', key.written, '')
end

return replicas
