-- The wait 'slot'. A batch needs one of the `limits.active_batches` slots to run any step.
--
-- It holds its slot only while it can use it. If it has no step running or able to start, and a
-- batch in the flex queue could run, it gives the slot up. Its steps stay where they are. Each of
-- them meets this wait again when it is next admitted or claimed.

local call = require('runtime.call')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local flex = require('features.batches.flex')
local gates = require('core.gates')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lines = require('core.lines')
local processes = require('core.processes')
local salvage = require('core.salvage')
local state = require('runtime.state')
local steps = require('core.steps')
local waits = require('core.waits')

key.define_indexes({'slot_holders'}) -- set of batch ids

---@class Job
---@field slot? true
---@field gave_up_slot? true

local slots = {}

local function free_slots()
  return state.limit('active_batches') - db.read('SCARD', key.slot_holders)
end

local function take(job)
  job.slot, job.gave_up_slot = true, nil
  db.write('SADD', key.slot_holders, job.id)
end

local function give_back(job)
  job.slot = nil
  db.write('SREM', key.slot_holders, job.id)
  slots.hand_out_later()
end

---@return Job[]
function slots.holders()
  local holders = {}
  for _, id in ipairs(db.read('SMEMBERS', key.slot_holders)) do
    local job = call.may_write and salvage.job(id) or jobs.get(id)
    holders[#holders + 1] = job and job.slot and job or nil
  end
  return holders
end

local function can_use_slot(job)
  local states = job.chunks or {[job.step.state] = 1}
  return states.running
    or states.ready and processes.is_served(job.queue) and not gates.closed(lines.of(job, job.step))
end

local function grant(id, line)
  local job = salvage.job(id)
  if not job.flex_place then -- only damage leaves such an id behind
    return flex.drop(id, line)
  end
  flex.remove(job)
  take(job)
  for _, step in ipairs(steps.of(job)) do
    call.work_left = call.work_left - 1
    if step.state == 'slot' then
      steps.admit(job, step)
    end
  end
  return job
end

-- Returns how many slots each owner holds, and the holders that cannot use theirs.
local function look_at_holders()
  local owners, idle = {}, {}
  for _, job in ipairs(slots.holders()) do
    owners[jobs.owner(job)] = (owners[jobs.owner(job)] or 0) + 1
    idle[#idle + 1] = not can_use_slot(job) and job or nil
  end
  return owners, idle
end

-- Hands out one page of slots. True if there may be more.
local function hand_out()
  if not db.exists(key.flex) then
    return false
  end
  lines.settle()
  local owners, idle = look_at_holders()
  while call.work_left > 0 do
    local first, has_free_slot = db.first(key.flex), free_slots() > 0
    local chosen = first and (has_free_slot or idle[1]) and flex.first_that_can_run(owners)
    if call.work_left <= 0 then
      return true
    elseif first and has_free_slot then
      local job = grant(chosen and chosen.id or first, chosen and chosen.line)
      if job then
        owners[jobs.owner(job)] = (owners[jobs.owner(job)] or 0) + 1
        idle[#idle + 1] = not can_use_slot(job) and job or nil
      end
    elseif chosen then
      local job = table.remove(idle)
      give_back(job)
      job.gave_up_slot, owners[jobs.owner(job)] = true, owners[jobs.owner(job)] - 1
    else
      return false
    end
    call.work_left = call.work_left - 1
  end
  return true
end

-- Call this after a change that may have left a batch unable to run.
function slots.hand_out_later()
  deferred.add(hand_out)
end

waits.define('slot', {
  holds = function(job)
    if job.type ~= jobs.BATCH then
      return job.slot and give_back(job) -- it was taken for a batch before its definition was known
    elseif not job.slot and free_slots() > 0 and not db.exists(key.flex) then
      take(job)
    end
    return not job.slot
  end,
  enter = function(job)
    if not job.flex_place then
      flex.add(job, job.gave_up_slot)
      slots.hand_out_later()
    end
  end,
  leave = flex.remove,
  explain = function(job, wait)
    wait.position = (db.read('ZRANK', key.flex, job.id) or 0) + 1
  end,
})

hooks.on_with('slot', 'closed', give_back)

hooks.on_with('gave_up_slot', 'closed', function(job)
  job.gave_up_slot = nil
end)

hooks.on('tick', hand_out)
hooks.on('paused', slots.hand_out_later)

-- Looking for a batch also clears away the empty lines that gates still had parked.
hooks.on('trim', function()
  if not db.exists(key.flex) then
    flex.first_that_can_run({})
  end
end)

-- The first batches take the free slots, and the rest count towards their owners' limits.
hooks.on('check_submit', function(requests)
  local free, holding
  for _, request in ipairs(requests) do
    if request.job.type == jobs.BATCH then
      free, holding = (free or free_slots()) - 1, holding or {}
      local owner, limit = jobs.owner(request.job), state.limit('holding_batches')
      if free < 0 then
        holding[owner] = (holding[owner] or tonumber(db.text(key.holding, owner)) or 0) + 1
        if holding[owner] > limit then
          return {refused = 'holding_batches', limit = limit}
        end
      end
    end
  end
end)

hooks.on('reindex', function(job)
  if job.slot then
    db.write('SADD', key.slot_holders, job.id)
  elseif job.flex_place then
    flex.index(job)
  end
end)

hooks.on('recall', function(job)
  job.slot = db.read('SISMEMBER', key.slot_holders, job.id) == 1 or nil
end)

return slots
