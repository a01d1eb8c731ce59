-- Steps, and the one place where they change state.
--
-- A step's id is its job's or, for a chunk, <number>/<job id>. It passes each wait in turn, becomes
-- ready in its queue's lines, and then runs under a lease. Each wait has these verbs:
--
--   try(job, step)        true if the step may pass, having taken what it needs for that
--   park(job, step)       puts it where the wait will find it again
--   withdraw(job, step)   takes it out of there
--   release(...)          admits again the steps that may now pass; perhaps of one job or trigger

local steps = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local salvage = require('jobs.salvage')
local shapes = require('shapes')

local WAITS = {'delay', 'chain', 'overlap', 'memory', 'reservation', 'slot', 'chunks', 'quota'}
local waits, places = {}, {ready = require('queues.lines')}
for i, name in ipairs(WAITS) do
  waits[i] = require('waits.' .. name)
  places[name] = waits[i]
end

function steps.id(job, step)
  return step.chunk and db.as_text(step.chunk) .. '/' .. job.id or job.id
end

local function count_chunks(job, state, by)
  local chunks = job.chunks or {}
  local count = (chunks[state] or 0) + by
  chunks[state] = count > 0 and count or nil
  job.chunks = next(chunks) and chunks
end

---@param state? string nil for a step that is being closed
function steps.move(job, step, state)
  local from, to = step.state, state
  if places[from] then
    places[from].withdraw(job, step)
  end
  step.state = to
  if step.chunk and from then
    count_chunks(job, from, -1)
  end
  if step.chunk and to then
    count_chunks(job, to, 1)
  end
  if places[to] then
    places[to].park(job, step)
  end
end

-- Sends a step as far as it can go: to the first wait that holds it, or to the back of its line.
function steps.admit(job, step)
  for i = 1, #WAITS do
    if not waits[i].try(job, step) then
      return steps.move(job, step, WAITS[i])
    end
  end
  step.order, step.since = counters.next_in_sequence(), call.now
  steps.move(job, step, 'ready')
end

function steps.delay_by(step, duration)
  step.due, step.since = call.now + duration, call.now
end

-- It names the fields that every step soon gets, so that Lua makes room for them at once.
---@return Step
function steps.new(kind)
  return {kind = kind, state = nil, order = nil, since = nil, paid = nil}
end

---@param step Step
function steps.open(job, step)
  if step.chunk then
    return db.put(step, key.steps .. job.id, db.as_text(step.chunk))
  end
  job.step = step
  return step
end

function steps.open_first(job)
  local kind = job.type == jobs.BATCH and 'start' or job.subject and 'finalize' or 'execute'
  return steps.open(job, steps.new(kind))
end

function steps.close(job, step)
  steps.move(job, step, nil)
  if step.chunk then
    db.put(nil, key.steps .. job.id, db.as_text(step.chunk))
  else
    job.step = nil
  end
end

-- Closes a step that will now never start.
function steps.give_up(job, step)
  places.quota.refund(job, step)
  steps.close(job, step)
end

function steps.chunk(job, number)
  return db.record(shapes.step, key.steps .. job.id, number)
end

-- The job and the step of an id that was found among the steps in `state`. Nothing if the entry is
-- stale, which only damage can cause: the caller then drops it.
---@return Job?, Step?
function steps.find(id, state)
  local chunk, batch_id = id:match('^(%d+)/(.*)')
  local job = salvage.expect(batch_id or id)
  local step = job.step
  if chunk then
    step = job.chunks and steps.chunk(job, chunk)
    if job.chunks and not step then
      salvage.fail(job, ('The record of its chunk %s is missing.'):format(chunk))
    end
  end
  if step and step.state == state then
    return job, step
  end
end

-- The loop behind a wait's `release`: admits one page of steps, for as long as `next_id` names one.
-- True if there may be more.
function steps.release(state, next_id, drop)
  for _ = 1, call.PAGE do
    local id = next_id()
    if not id then
      return false
    end
    local job, step = steps.find(id, state)
    if job then
      steps.admit(job, step)
    else
      drop(id)
    end
    db.flush()
  end
  return true
end
