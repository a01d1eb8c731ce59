-- What rarely changes: the format, the limits and the pauses. Every call reads it, so it is decoded
-- only when it differs from the last time.

local state = ...
local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local key = require('runtime.keys')

state.FORMAT = 2

local last_stored, last_decoded

---@return State?
function state.load()
  local stored = db.read('GET', key.state)
  if stored and stored ~= last_stored then
    local is_readable, decoded = pcall(cjson.decode, stored)
    if not (is_readable and type(decoded) == 'table' and decoded.format) then
      return damage.set_aside('could not be read', key.state)
    end
    last_stored, last_decoded = stored, decoded
  end
  return stored and last_decoded or nil
end

local function write(changed)
  db.write('SET', key.state, cjson.encode(changed))
end

-- The state, for a script that changes it before its next flush.
---@return State
function state.change()
  last_stored = nil
  db.before_flush(write, call.state)
  return call.state
end

function state.limit(name)
  return call.state.limits[name] or math.huge
end

function state.is_paused(queue)
  return call.state.paused['*'] or call.state.paused[queue] or false
end
