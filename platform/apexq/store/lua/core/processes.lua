-- The beats and workers: which are alive, and which beat holds the lock.

local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local state = require('runtime.state')

key.define_records({
  'beats', -- hash: id -> Process
  'workers', -- hash: id -> Process
  'lock', -- Lock
})
key.define_indexes({'alarm'}) -- not a key, but the channel on which beats sleep

---@class Process The rest of its fields are for operators.
---@field seen integer
---@field silence integer how long it may go unseen and still count as alive
---@field queues? string[] those that a worker reads
---@field digest? string of a beat's declarations
local PROCESS = {seen = 'number', silence = 'number'}

---@class Lock
---@field holder string
---@field since integer its last renewal
---@field ends integer
local LOCK = {holder = 'string', ends = 'number'}

local processes = {}

-- Never negative, so that a report from a clock that was ahead does not last until that time.
function processes.silence(process)
  return math.abs(call.now - process.seen)
end

function processes.report(hash, id, about)
  about.seen = call.now
  db.put(about, hash, id)
end

---@return table<string, Process>
function processes.all(hash)
  return db.records(PROCESS, hash)
end

function processes.live(hash)
  local found = processes.all(hash)
  for id, process in pairs(found) do
    if processes.silence(process) > process.silence then
      found[id] = nil
    end
  end
  return found
end

-- No process can report while the store is closed, so that time does not count as its silence.
function processes.excuse_silence(closed_at)
  for _, hash in ipairs({key.beats, key.workers}) do
    for id, process in pairs(processes.all(hash)) do
      process.seen = process.seen + call.now - closed_at
      db.put(process, hash, id)
    end
  end
end

-- The queues that live workers read, as a set.
function processes.queues_read()
  if not call.memo.queues_read then
    call.memo.queues_read = {}
    for _, worker in pairs(processes.live(key.workers)) do
      for _, queue in ipairs(worker.queues) do
        call.memo.queues_read[queue] = true
      end
    end
  end
  return call.memo.queues_read
end

-- True if the queue is not paused, and has a worker. While no worker runs at all, every queue
-- counts as having one, so that none is put at a disadvantage.
function processes.is_served(queue)
  local read = processes.queues_read()
  return not state.is_paused(queue) and (read[queue] or not next(read))
end

---@return Lock?
function processes.lock()
  return db.record(LOCK, key.lock)
end

function processes.lock_holder()
  local lock = processes.lock()
  return lock and lock.ends > call.now and lock.since <= call.now + 1000 and lock.holder or nil
end

-- Beats look at the store every second, so only something that is due sooner needs to wake one.
function processes.wake_beat(due)
  if due <= call.now + 1000 and not call.memo.has_woken_beat then
    call.memo.has_woken_beat = true
    db.write('PUBLISH', key.alarm, 'due')
  end
end

hooks.on('trim', function()
  for id, worker in pairs(processes.all(key.workers)) do
    if processes.silence(worker) > worker.silence + call.MINUTE then
      db.put(nil, key.workers, id)
    end
  end
end)

return processes
