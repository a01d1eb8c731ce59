-- The wait 'memory'. While Redis is full, steps that would add to it wait here, and the rest drain.
--
-- A batch's `start` always adds to it. For other steps that is known only afterwards, so the store
-- remembers each job name and kind of step that it has seen add to a Redis which was getting full.
--
-- Nothing waits here for ever. A step fails at once if it can never fit, and otherwise after a day.

local call = require('runtime.call')
local clock = require('core.clock')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local lines = require('core.lines')
local outcomes = require('core.outcomes')
local payloads = require('core.payloads')
local pressure = require('runtime.pressure')
local processes = require('core.processes')
local rotation = require('core.rotation')
local salvage = require('core.salvage')
local steps = require('core.steps')
local timers = require('core.timers')
local waits = require('core.waits')
local wakes = require('core.wakes')

key.define_indexes({
  'awaiting_memory:', -- <mark> zset: step id by its job's order, or by minus the room that it needs
})

---@class Measurement
---@field growing? table<string, true> each <job name>:<kind of step> that adds to the store
---@field let_through_at? integer when a step was last let through though Redis was full

---@class Step
---@field room? integer for a start that ran out of memory: the free bytes that it waits for
---@field size? integer and the bytes that all its records would take
---@field last_room? integer the room that it last asked for, until its next checkpoint
---@field stalled_since? integer
---@field is_let_through? true

local memory = {}

local LAST_RESORT = 85 -- percent of maxmemory
local REDIS_ITSELF = 3e6 -- about the bytes that it uses when it is empty
local CEILINGS = {pressure.FULL_FOR_RUNS, pressure.FULL}
local ADVICE =
  ' Give Redis more memory, or let the job store less, such as ids in place of whole rows.'

-- A start with a checkpoint keeps its records while it waits, so they must leave producers some
-- room.
function memory.mark_for_records(job)
  return job.has_checkpoints and pressure.TIGHT or pressure.ceiling(job)
end

local function fail(job, step, message)
  job.gave_up_records = step.kind == 'start' and job.kept_chunks and true or nil
  lifecycle.fail(job, step.kind, {type = 'LimitExceeded', message = message .. ADVICE})
end

local timer

-- Steps that are let through one by one are progress for all that wait behind them.
timer = timers.define('memory', function(id)
  local job, step = salvage.step(id, 'memory')
  local progress_at = job and not step.room and pressure.last().let_through_at or 0
  if call.now < progress_at + call.DAY and progress_at <= call.now then
    timer.set(id, progress_at + call.DAY)
  elseif job then
    fail(job, step, 'It waited a day for Redis to have enough free memory.')
  end
end)

waits.define('memory', {
  needs_beat = true,
  holds = function(job, step)
    if step.room and step.room <= pressure.room_below(pressure.ceiling(job)) then
      step.room, step.size = nil, nil
    end
    if step.room or not call.state.pressure or call.state.pressure < pressure.ceiling(job) then
      return step.room
    elseif step.is_let_through and pressure.room_below(LAST_RESORT) > 0 then
      return false
    end
    return step.kind == 'start' or (pressure.last().growing or {})[job.name .. ':' .. step.kind]
  end,
  enter = function(job, step)
    local id = steps.id(job, step)
    step.stalled_since = step.stalled_since or call.now
    local place = step.room and -step.room or job.order
    db.write('ZADD', key.awaiting_memory .. pressure.ceiling(job), place, id)
    timer.set(id, step.stalled_since + call.DAY)
  end,
  leave = function(job, step)
    step.stalled_since = nil
    db.write('ZREM', key.awaiting_memory .. pressure.ceiling(job), steps.id(job, step))
    timer.cancel(steps.id(job, step))
  end,
})

-- One job in place of itself, or a short result, does not count as adding to the store.
hooks.on('storing', function(job, step, effects)
  local new_jobs, bytes = 0, #(effects.result or '') + #(effects.handed_on or '')
  for i = 1, effects.calls and #effects.calls or 0 do
    local arguments = effects.calls[i].args
    new_jobs, bytes = new_jobs + (arguments and 1 or 0), bytes + #(arguments or '')
  end
  if new_jobs > 0 or bytes > payloads.LONGEST_INLINE then
    pressure.measure(bytes + new_jobs * pressure.BYTES_PER_JOB)
    local is_growing = new_jobs > (step.chunk and 0 or 1) or bytes > 2048
    if is_growing and pressure.mark() >= pressure.TIGHT then
      local last = pressure.last()
      last.growing = last.growing or {}
      last.growing[job.name .. ':' .. step.kind] = true
    end
  end
end)

hooks.on('checkpointed', function(_, step)
  step.last_room = nil
end)

-- The size of the starts that wait here with records which they have kept.
local function kept_by_waiting_starts()
  local total = 0
  for _, ceiling in ipairs(CEILINGS) do
    for _, id in ipairs(db.page_up_to(key.awaiting_memory .. ceiling, 0)) do
      local job, step = salvage.step(id, 'memory')
      total = total + (job and job.kept_chunks and step.size or 0)
    end
  end
  return total
end

-- The worker's figures are estimates. A start that runs out of room again, with no checkpoint in
-- between, asks for a quarter more each time, or it might run again at once for ever.
local function estimate_needs(step, outcome)
  local room = math.max(outcome.room, (step.last_room or 0) * 1.25)
  step.last_room = room
  return room, outcome.size + room - outcome.room
end

-- The step ran out of memory for its records, or for the jobs of a checkpoint. It runs again, at no
-- cost, once there is more room. Two starts that both keep records could wait for each other for
-- ever, so the second one fails if they do not fit together.
function outcomes.kinds.no_room(job, step, outcome)
  if outcome.room then
    local _, max = pressure.measure(0)
    local mark, room, size = memory.mark_for_records(job), estimate_needs(step, outcome)
    local others = job.kept_chunks and kept_by_waiting_starts() or 0
    if max > 0 and REDIS_ITSELF + size + others > max * mark / 100 then
      local message = 'Its records did not fit in Redis. They need about %.1f MB or more, beside '
        .. '%d MB for Redis itself%s. Together these may fill only %d%% of its %.1f MB.'
      local beside = others > 0 and (' and %.1f MB of other batches'):format(others / 1e6) or ''
      message = message:format(size / 1e6, REDIS_ITSELF / 1e6, beside, mark, max / 1e6)
      steps.close(job, step)
      return fail(job, step, message)
    end
    job.note = ('Its records did not fit in Redis. It waits for %.1f MB.'):format(room / 1e6)
    step.room, step.size = room + max * (pressure.ceiling(job) - mark) / 100, size
  end
  steps.move(job, step, 'memory')
end

-- True if there may be more.
local function release_below(ceiling)
  local room, zset = pressure.room_below(ceiling), key.awaiting_memory .. ceiling
  local ids = room > 0 and db.page_above(zset, room < math.huge and -room or '-inf') or {}
  for _, id in ipairs(ids) do
    local job, step = salvage.step(id, 'memory')
    if job then
      steps.admit(job, step)
    else
      db.write('ZREM', zset, id)
    end
  end
  return #ids == call.PAGE
end

local function is_anything_under_way()
  lines.settle()
  for _, queue in ipairs(wakes.queues()) do
    if processes.is_served(queue) and not rotation.is_empty(queue) then
      return true
    end
  end
  return db.exists(key.expiries)
end

-- Jobs that fan out can fill Redis with nothing but their own waiting kind, and would then wait for
-- each other. The newest is the likeliest to end without children, so it may use some more memory.
local function let_the_newest_through()
  local newest = db.read('ZRANGE', key.awaiting_memory .. pressure.FULL, 0, call.PAGE - 1, 'REV')
  if newest[1] and pressure.room_below(LAST_RESORT) > 0 and not is_anything_under_way() then
    for _, id in ipairs(newest) do
      local job, step = salvage.step(id, 'memory')
      if job and step.kind ~= 'start' then
        step.is_let_through, pressure.last().let_through_at = true, call.now
        return steps.admit(job, step)
      end
    end
  end
end

-- While memory is tight it releases only a page a second, since those steps may fill it again.
hooks.on('tick', function()
  local has_more = release_below(pressure.FULL_FOR_RUNS) or release_below(pressure.FULL)
  if pressure.mark() == 0 then
    pressure.last().growing = nil
    return has_more
  end
  let_the_newest_through()
end)

-- True if Redis is tight, or would be with the records of a start that waits for room.
function memory.is_tight()
  local used, max = pressure.measure(0, true)
  for _, ceiling in ipairs(CEILINGS) do
    local _, place = db.first(key.awaiting_memory .. ceiling, -max * ceiling / 100, 0)
    used = used - (place or 0)
  end
  return max > 0 and used > max * pressure.TIGHT / 100
end

hooks.on('health', function(health)
  health.held_for_memory = health.held_for_memory + timer.count()
end)

hooks.on('rewind', function()
  return clock.bring_back(timer.key(), call.now + call.DAY)
end)

return memory
