-- What operators watch: queues, processes, and whatever each feature adds.

local backlog = require('core.backlog')
local call = require('runtime.call')
local counters = require('core.counters')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local leases = require('core.leases')
local pressure = require('runtime.pressure')
local processes = require('core.processes')
local salvage = require('core.salvage')
local waiting = require('core.waiting')
local wakes = require('core.wakes')

local function queues()
  local by_name = {}
  for _, name in ipairs(wakes.queues()) do
    local startable, oldest_id = backlog.startable(name)
    local oldest = oldest_id and select(2, salvage.step(oldest_id, 'ready'))
    local since = oldest and oldest.since
    by_name[name] = {by_job = {}, running = 0, startable = startable, oldest = since}
  end
  for name, by_job in pairs(waiting.by_queue()) do
    by_name[name] = by_name[name] or {running = 0}
    by_name[name].by_job = by_job
  end
  for _, lease in ipairs(leases.all()) do
    local queue = by_name[lease.queue] or {running = 0}
    queue.running, by_name[lease.queue] = queue.running + #lease.steps, queue
  end
  return by_name
end

return function()
  local lock, measured = processes.lock(), pressure.last()
  local health = {
    now = call.now,
    queues = queues(),
    paused = call.state.paused,
    paused_jobs = call.state.paused_jobs,
    tenants = waiting.of_leading_tenants(),
    held_for_memory = 0,
    memory_used = measured.used,
    memory_max = measured.max,
    history_cut = counters.get().history_cut,
    beats = processes.live(key.beats),
    workers = processes.live(key.workers),
    lock_holder = processes.lock_holder(),
    last_tick = lock and lock.since,
  }
  hooks.run('health', health)
  return health
end
