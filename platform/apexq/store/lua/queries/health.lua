-- What operators watch: queues, processes, outcomes and the punctuality of fires.

local by_queue = {}
for _, queue in ipairs(call('HKEYS', key.queues)) do
  local oldest = shared.lowest_score(key.queued .. queue)
  by_queue[queue] = {
    waiting = call('ZCARD', key.queued .. queue),
    running = 0,
    oldest = oldest and math.floor(oldest / 1000),
  }
end
for _, lease in ipairs(call('HVALS', key.leases)) do
  local queue = by_queue[decode(lease).queue]
  queue.running = queue.running + 1
end

local function processes(hash)
  local found = shared.pairs_to_table(call('HGETALL', hash))
  for id, about in pairs(found) do
    found[id] = decode(about)
  end
  return found
end

return {
  now = now,
  queues = by_queue,
  paused = state.paused,
  delayed = call('ZCARD', key.delayed),
  held = call('ZCARD', key.held) + call('ZCARD', key.reserving),
  beats = processes(key.beats),
  workers = processes(key.workers),
  lock_holder = state.lock_until > now and state.lock_holder or nil,
  last_tick = state.last_tick,
  outcomes = shared.pairs_to_table(call('HGETALL', key.outcomes)),
  fires = state.fires,
  lateness = state.lateness,
  lateness_total = state.lateness_total,
}
