-- The Celery message that wakes a worker. It says only that its queue has work, so one message on
-- the list is enough: the worker that takes it leaves another, if work remains.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local rotation = require('core.rotation')
local state = require('runtime.state')

key.define_records({'queues'}) -- set of the queues that have ever had a ready step

local wakes = {}

-- Names are restricted to characters that need no escaping in JSON.
local MESSAGE = '{"body":"[[],{},{}]","content-type":"application/json","content-encoding":"utf-8",'
  .. '"headers":{"lang":"py","task":"apexq.turn","id":"%s"},'
  .. '"properties":{"delivery_tag":"%s","delivery_info":{"exchange":"","routing_key":"%s"}}}'

function wakes.list(queue)
  return call.state.list_prefix .. call.app .. '.' .. queue
end

-- The app's own Celery tasks may share the list, so this looks at what the message is.
function wakes.is_pending(queue)
  return (db.read('LINDEX', wakes.list(queue), '0') or ''):find('"apexq.turn"', 1, true) ~= nil
end

-- Asks for a worker to be woken, if the queue still has ready steps when the script ends.
function wakes.ask(queue)
  call.memo.to_wake = call.memo.to_wake or {}
  call.memo.to_wake[queue] = true
end

function wakes.send()
  if call.memo.to_wake and not call.state.rebuild then
    for queue in pairs(call.memo.to_wake) do
      if not (state.is_paused(queue) or wakes.is_pending(queue) or rotation.is_empty(queue)) then
        local name = call.app .. '.' .. queue
        local id = name .. '.' .. call.nonce()
        db.write('LPUSH', wakes.list(queue), MESSAGE:format(id, id, name))
      end
    end
  end
end

function wakes.queues()
  return db.read('SMEMBERS', key.queues)
end

function wakes.ask_all()
  for _, queue in ipairs(wakes.queues()) do
    wakes.ask(queue)
  end
end

return wakes
