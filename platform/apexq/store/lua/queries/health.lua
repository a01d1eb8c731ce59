-- What operators watch: queues, processes, outcomes and the punctuality of fires.

local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')
local lines = require('queues.lines')
local processes = require('runtime.processes')
local shapes = require('shapes')

local function queues()
  local by_name = {}
  for name, waiting in pairs(db.as_table(db.read('HGETALL', key.backlog))) do
    local oldest = lines.oldest(name)
    by_name[name] = {
      waiting = oldest and tonumber(waiting), oldest = oldest and math.floor(oldest / 1000),
    }
  end
  for _, lease in pairs(db.records(shapes.lease, key.leases)) do
    local queue = by_name[lease.queue] or {}
    queue.running, by_name[lease.queue] = (queue.running or 0) + #lease.steps, queue
  end
  return by_name
end

return function()
  local totals, lock = counters.get(), processes.lock()
  return {
    now = call.now,
    queues = queues(),
    paused = call.state.paused,
    delayed = db.read('ZCARD', key.delayed),
    held = db.read('ZCARD', key.awaiting_quota) + db.read('ZCARD', key.reserving),
    beats = processes.live(key.beats),
    workers = processes.live(key.workers),
    lock_holder = processes.lock_holder(),
    last_tick = lock and lock.since,
    outcomes = db.as_table(db.read('HGETALL', key.outcomes)),
    fires = totals.fires,
    lateness = totals.lateness,
    lateness_total = totals.lateness_total,
  }
end
