-- A wake is the one entry of a queue's list, on which idle workers block. It says only that the
-- queue has work: the worker that takes it leaves another, if work remains.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local rotation = require('core.rotation')
local state = require('runtime.state')

key.define_records({'queues'}) -- set of the queues that have ever had a ready step
key.define_indexes({'wake:'}) -- list, by queue; store/wakes.py knows this name too

local wakes = {}

function wakes.is_pending(queue)
  return db.read('LLEN', key.wake .. queue) > 0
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
        db.write('LPUSH', key.wake .. queue, '1')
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
