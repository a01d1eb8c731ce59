-- Work that makes more work waits while Redis is full: a batch's start, and any step like one that
-- was seen to add to the store as it filled. The rest drains.

local memory = ...
local batches = require('jobs.batches')
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')
local lines = require('queues.lines')
local pressure = require('runtime.pressure')
local processes = require('runtime.processes')
local slot = require('waits.slot')
local steps = require('jobs.steps')
local triggers = require('schedules.triggers')

local LAST_RESORT = 85 -- percent of maxmemory

local function waiting_below(ceiling)
  return key.awaiting_memory .. ceiling
end

-- Told of what a step's commit adds. One job in place of itself, or a short result, is no growth.
function memory.note_growth(job, step, new_jobs, bytes)
  pressure.measure(bytes + new_jobs * pressure.BYTES_PER_JOB)
  local has_grown = new_jobs > (step.chunk and 0 or 1) or bytes > 2048
  if has_grown and pressure.mark() >= pressure.TIGHT then
    db.write('SADD', key.growers, job.name .. ':' .. step.kind)
  end
end

local function grows(name, kind)
  return db.read('SISMEMBER', key.growers, name .. ':' .. kind) == 1
end

function memory.holds_chunks_of(name, is_run)
  return pressure.mark() >= pressure.ceiling({run = is_run}) and grows(name, 'chunk')
end

-- A start with a checkpoint keeps its records while it waits, so they must leave producers room.
function memory.mark_for_records(job)
  return job.has_checkpoints and pressure.TIGHT or pressure.ceiling(job)
end

-- The bytes between that mark and the job's ceiling.
function memory.kept_from_records(job)
  local _, max = pressure.measure(0)
  return max * (pressure.ceiling(job) - memory.mark_for_records(job)) / 100
end

function memory.try(job, step)
  if not (step.room or call.state.pressure) then
    return true
  elseif step.room and step.room <= pressure.room_below(pressure.ceiling(job)) then
    step.room = nil
  end
  if step.room or pressure.mark() < pressure.ceiling(job) then
    return not step.room
  end
  return step.is_let_through and pressure.room_below(LAST_RESORT) > 0
    or step.kind ~= 'start' and not grows(job.name, step.kind)
    or step.kind == 'finish' and batches.has_chunks_to_run(job) -- it is only on its way to them
end

-- A step that ran out of room is filed under minus the room that it now waits for.
function memory.park(job, step)
  local place = step.room and -step.room or counters.next_in_sequence()
  db.write('ZADD', waiting_below(pressure.ceiling(job)), place, steps.id(job, step))
  if step.kind == 'start' then
    slot.give_back(job)
  end
end

function memory.withdraw(job, step)
  db.write('ZREM', waiting_below(pressure.ceiling(job)), steps.id(job, step))
end

function memory.waiting()
  return db.read('ZCARD', waiting_below(pressure.FULL))
    + db.read('ZCARD', waiting_below(pressure.FULL_FOR_RUNS))
end

local function release_below(ceiling)
  return steps.release('memory', function()
    local room = pressure.room_below(ceiling)
    return room > 0 and db.first(waiting_below(ceiling), room < math.huge and -room or '-inf')
  end, function(id)
    db.write('ZREM', waiting_below(ceiling), id)
  end)
end

local function is_anything_under_way()
  for queue in pairs(lines.backlogs()) do
    if processes.is_served(queue) and lines.has_ready(queue) then
      return true
    end
  end
  return db.read('EXISTS', key.leases) == 1
end

-- Jobs that fan out can fill Redis with nothing but their own waiting kind. The newest is the
-- likeliest to end without children.
local function let_one_through()
  local newest = db.read('ZRANGE', waiting_below(pressure.FULL), 0, call.PAGE - 1, 'REV')
  if newest[1] and pressure.room_below(LAST_RESORT) > 0 and not is_anything_under_way() then
    for _, id in ipairs(newest) do
      local job, step = steps.find(id, 'memory')
      if job and step.kind ~= 'start' then
        step.is_let_through = true
        return steps.admit(job, step)
      end
    end
  end
end

-- While memory is tight it does a page at a time, since those may fill it again.
function memory.release()
  pressure.measure(0, true)
  local has_more = triggers.unblock_those_waiting_for_memory()
  db.flush()
  has_more = release_below(pressure.FULL_FOR_RUNS) or release_below(pressure.FULL) or has_more
  if pressure.mark() > 0 then
    let_one_through()
    return false
  end
  if db.read('EXISTS', key.growers) == 1 then
    db.write('DEL', key.growers)
  end
  return has_more
end

-- Whether ok records should give way: Redis is tight, or would be with a start that waits for room.
function memory.is_wanted()
  local used, max = pressure.measure(0, true)
  for _, ceiling in ipairs({pressure.FULL, pressure.FULL_FOR_RUNS}) do
    local _, place = db.first(waiting_below(ceiling), -max * ceiling / 100, 0)
    used = used - (place or 0)
  end
  return max > 0 and used > max * pressure.TIGHT / 100
end
