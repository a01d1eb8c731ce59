-- The fires of Celery's own periodic tasks whose message has yet to reach a broker that is not this
-- Redis. A trigger has one at most, so an outage of the broker does not pile them up.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'unsent'}) -- hash: a trigger's name -> Unsent

---@class Unsent
---@field time integer the fire time
---@field args string the trigger's
---@field beat? string the one that is sending it
---@field free_at? integer until when it is left alone, because it was taken or has just failed
local UNSENT = {time = 'number', args = 'string'}

-- After this long, a beat that took a message and never reported on it counts as dead.
local SENDING, RETRY = 30000, 1000

local unsent = {}

function unsent.has(trigger)
  return db.record(UNSENT, key.unsent, trigger.name) ~= nil
end

function unsent.add(trigger, arguments, time)
  db.put({time = time, args = arguments}, key.unsent, trigger.name)
end

-- A beat has sent one, or has failed to.
function unsent.report(name, time, is_sent)
  local found = db.record(UNSENT, key.unsent, name)
  if found and found.time == time then
    found.beat, found.free_at = nil, call.now + RETRY
    db.put(not is_sent and found or nil, key.unsent, name)
  end
end

local function is_free(found, beat)
  local wait = (found.free_at or 0) - call.now
  return found.beat == beat or wait <= 0 or wait > SENDING -- the clock may have been set back
end

-- Returns one that is to be sent now, with its trigger's name.
function unsent.take(beat)
  local cursor
  repeat
    local page
    page, cursor = db.scan('HSCAN', key.unsent, cursor, 10)
    for name in pairs(page) do
      local found = db.record(UNSENT, key.unsent, name)
      if found and is_free(found, beat) then
        found.beat, found.free_at = beat, call.now + SENDING
        return {name = name, time = found.time, args = found.args}
      end
    end
  until not cursor
end

return unsent
