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
---@field taken? integer when that beat took it
local UNSENT = {time = 'number', args = 'string'}

-- After this long, a beat that took a message and never said that it sent it counts as dead.
local SENDING = 30000

local unsent = {}

function unsent.has(trigger)
  return db.record(UNSENT, key.unsent, trigger.name) ~= nil
end

function unsent.add(trigger, arguments, time)
  db.put({time = time, args = arguments}, key.unsent, trigger.name)
end

function unsent.remove(name, time)
  if (db.record(UNSENT, key.unsent, name) or {}).time == time then
    db.put(nil, key.unsent, name)
  end
end

-- Returns one that no other beat is sending, with its trigger's name.
function unsent.take(beat)
  local cursor
  repeat
    local page
    page, cursor = db.scan('HSCAN', key.unsent, cursor, 10)
    for name in pairs(page) do
      local found = db.record(UNSENT, key.unsent, name)
      local is_free = found and (found.beat or beat) == beat
      if is_free or found and math.abs(call.now - found.taken) > SENDING then
        found.beat, found.taken = beat, call.now
        return {name = name, time = found.time, args = found.args}
      end
    end
  until not cursor
end

return unsent
