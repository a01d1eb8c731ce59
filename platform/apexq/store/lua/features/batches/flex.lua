-- The flex queue: the batches that wait for a slot, each at a place that an operator can change.
--
-- Each is also in a line, in the room 'flex/<queue>', where a lane's place is that of its first
-- batch. Lines that cannot run are parked on their gates as in any room, so finding the next batch
-- never means reading past many that cannot run.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local gates = require('core.gates')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lines = require('core.lines')
local processes = require('core.processes')
local salvage = require('core.salvage')
local wakes = require('core.wakes')

key.define_indexes({
  'flex', -- zset: batch id by place
  'holding', -- hash: owner -> how many of its batches wait for a slot
})

---@class Job
---@field flex_place? number

---@class Counters
---@field flex_place? integer the last one given out

local flex = {}

flex.SPACING = 1024 -- leaves room to move a batch between two others
local FRONT = -2 ^ 50

local function line_of(job)
  return lines.at('flex/' .. job.queue, '0:' .. jobs.owner(job), job.name .. ':' .. jobs.tier(job))
end

local function last_place()
  return counters.add('flex_place', flex.SPACING)
end

function flex.index(job)
  local line, place = line_of(job), job.flex_place
  db.write('ZADD', key.flex, place, job.id)
  db.add(key.holding, line.owner, 1)
  lines.add(line, job.id, place, place)
  counters.reach('flex_place', place < FRONT / 2 and place - FRONT or place)
end

-- A batch that has had a slot before goes to the front, behind others that have.
function flex.add(job, has_had_slot)
  job.flex_place = last_place() + (has_had_slot and FRONT or 0)
  flex.index(job)
end

function flex.drop(id, line)
  db.write('ZREM', key.flex, id)
  if line then
    db.add(key.holding, line.owner, -1)
    lines.remove(line, id)
  end
end

function flex.remove(job)
  if job.flex_place then
    job.flex_place = nil
    flex.drop(job.id, line_of(job))
  end
end

-- The first batch of a room that can run. It passes over the lanes whose owners hold a slot, and
-- returns the first of those only if no other batch can run.
local function first_in(room, slot_owners)
  local rank, found = 0, nil
  while call.work_left > 0 do
    local line, rival = gates.next_line(room, rank, false)
    local id = line and lines.head(line, rival, 1)[1]
    local place = id and tonumber(db.read('ZSCORE', key.flex, id))
    if line == nil then
      break
    elseif not id then
      call.work_left = call.work_left - 1
    elseif not place then
      flex.drop(id, line)
    elseif tonumber(db.read('ZSCORE', key.lanes .. room, line.lane)) < place then
      db.write('ZADD', key.lanes .. room, place, line.lane) -- its former first batch has left
    elseif (slot_owners[line.owner] or 0) == 0 then
      return {id = id, line = line, place = place, rank = 0}
    else
      found, rank = found or {id = id, line = line, place = place, rank = 1}, rank + 1
    end
  end
  return found
end

local function goes_before(one, other)
  return one.rank < other.rank or one.rank == other.rank and one.place < other.place
end

-- Of the batches that can run, the first whose owner holds no slot, or else the first. The answer
-- counts only if the script has work left afterwards.
---@param slot_owners table<string, integer> how many slots each holds
---@return {id: string, line: Line}?
function flex.first_that_can_run(slot_owners)
  local best
  for _, queue in ipairs(wakes.queues()) do
    local found = processes.is_served(queue) and first_in('flex/' .. queue, slot_owners)
    if found and (not best or goes_before(found, best)) then
      best = found
    end
  end
  return best
end

-- Whichever batch has that place already moves on by one, in `direction`.
local function move_to(id, place, direction)
  while id do
    local job, displaced = salvage.job(id), db.first(key.flex, place, place)
    if job.flex_place then
      flex.remove(job)
      job.flex_place = place
      flex.index(job)
    end
    id, place = displaced ~= id and displaced or nil, place + direction
  end
end

---@param to 'front'|'end'|'before'|'after'
function flex.move(id, to, other)
  if to == 'end' then
    move_to(id, last_place(), 1)
  elseif to == 'front' then
    move_to(id, select(2, db.first(key.flex)) - flex.SPACING, -1)
  elseif id ~= other then
    local direction = to == 'before' and -1 or 1
    move_to(id, db.read('ZSCORE', key.flex, other) + direction, direction)
  end
end

return flex
