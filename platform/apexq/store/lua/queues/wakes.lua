-- The Celery message that wakes a worker. It says only that its queue has work, so one on the list
-- is enough: the turn that takes it leaves another, if work remains.

local wakes = ...
local call = require('runtime.call')
local db = require('runtime.db')
local lines = require('queues.lines')
local state = require('runtime.state')

-- Names are restricted to characters that need no escaping in JSON.
local MESSAGE = '{"body":"[[],{},{}]","content-type":"application/json","content-encoding":"utf-8",'
  .. '"headers":{"lang":"py","task":"apexq.turn","id":"%s"},'
  .. '"properties":{"delivery_tag":"%s","delivery_info":{"exchange":"","routing_key":"%s"}}}'

local function list(queue)
  return call.state.list_prefix .. call.app .. '.' .. queue
end

-- An app's own Celery tasks may share the list.
function wakes.is_pending(queue)
  return (db.read('LINDEX', list(queue), '0') or ''):find('"apexq.turn"', 1, true) ~= nil
end

-- Comes last in a script, so that no worker is woken for a step that the script itself claimed.
function wakes.send()
  for queue in pairs(call.to_wake) do
    if not (state.is_paused(queue) or wakes.is_pending(queue)) and lines.has_ready(queue) then
      local name = call.app .. '.' .. queue
      local id = name .. '.' .. call.nonce
      db.write('LPUSH', list(queue), MESSAGE:format(id, id, name))
    end
  end
  db.flush()
end
