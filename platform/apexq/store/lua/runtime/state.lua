-- The settings and switches that rarely change. Every call reads them, so they are decoded only
-- when they differ from the last time. They are JSON, in which every release can read `format`.

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'state'})

---@class State
---@field format integer
---@field born string tells this store from an earlier one at the same address
---@field limits table<string, integer|boolean>
---@field paused table<string, true> by queue, or '*' for all of them
---@field paused_jobs table<string, true>
---@field throttles table<string, Rule> as the beats declare them
---@field declared? string the digest of all that the beats declare
---@field definitions? string changes whenever a job's definition does
---@field gates? {version: integer, cursor?: string} see core/gates.lua
---@field pressure? integer the last mark that memory passed, in percent
---@field rewinding? string how far the repair after a clock was set back has come
---@field restored_at? integer when the records last came from a backup
---@field rebuild? Progress while this is set, only the scripts in setup/ run
---@field closed? Closure the same, for a move or a restore; see setup/close.lua
---@field brought_by? string the token of the last move or restore into this store

local state = {}

state.FORMAT = 3

local last_stored, last_decoded

---@return State?
function state.load()
  local stored = db.text(key.state)
  if stored and stored ~= last_stored then
    local is_readable, decoded = pcall(cjson.decode, stored)
    if not (is_readable and type(decoded) == 'table' and decoded.format) then
      return damage.set_aside('could not be read', key.state)
    end
    last_stored, last_decoded = stored, decoded
  end
  return stored and last_decoded or nil
end

-- Returns the state, for a script that is about to change it.
---@return State
function state.change()
  last_stored, call.memo.has_changed_state = nil, true
  return call.state
end

function state.save()
  if call.memo.has_changed_state then
    db.put(cjson.encode(call.state), key.state)
  end
end

function state.limit(name)
  return call.state.limits[name] or math.huge
end

function state.is_paused(queue)
  return call.state.paused['*'] or call.state.paused[queue] or false
end

return state
