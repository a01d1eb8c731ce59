-- Steps, and the one place where they change state. A step's state is the name of the wait that
-- holds it, then 'ready' while it is in a line, and then 'running' while a lease lists it.
--
-- A job's one open step is inside its record, and has the job's id. A batch also has open chunks,
-- with the ids '<number>/<job id>'. Most batches open few at a time, so the first few are inside
-- the record too, which saves three commands for each. Any others are records of their own.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lines = require('core.lines')
local waits = require('core.waits')

key.define_records({'steps:'}) -- <job id> hash: chunk number -> Step, if open and not inline
key.define_indexes({
  'held', -- hash: <queue>:<job name> -> how many steps wait and read as Holding
  'tenant_held', -- zset: tenant by the same
})

---@class Step
---@field kind 'execute'|'start'|'chunk'|'finish'|'finalize'
---@field state? string
---@field chunk? integer
---@field order? integer its place in its line
---@field since? integer when it became ready, or began to wait
---@field due? integer it is not to start before this time
---@field charged? true the quota has been charged for this attempt
---@field attempt? integer
---@field retried? integer
---@field losses? integer how often it has lost its worker
---@field is_suspect? true it may have been the cause of the last loss
---@field put_back? integer how often in a row a worker could not run it
local SHAPE = {kind = 'string', state = 'string'}

local steps = {}

local MOST_INLINE, NONE = 3, {}

function steps.id(job, step)
  return step.chunk and db.as_text(step.chunk) .. '/' .. job.id or job.id
end

-- Returns the job's id, and the number if the step is a chunk.
function steps.job_id(id)
  local slash = id:find('/', 1, true)
  if slash then
    return id:sub(slash + 1), id:sub(1, slash - 1)
  end
  return id
end

-- Fetches the jobs of many steps with one command.
function steps.prefetch(ids)
  local names = {}
  for i = 1, #ids do
    names[i] = key.job .. steps.job_id(ids[i])
  end
  db.prefetch(names)
end

-- True for 'ready' and for the waits.
function steps.is_known_state(state)
  return state == 'ready' or waits.named[state] ~= nil
end

-- Adds a step to the indexes of the state that it has.
function steps.index(job, step)
  local wait = waits.named[step.state]
  if step.state == 'ready' then
    lines.add(lines.of(job, step), steps.id(job, step), step.order)
  elseif wait and wait.enter then
    wait.enter(job, step)
  end
end

-- Keeps the totals that waiting.lua reads. A batch that has begun is counted from its record.
function steps.count_held(job, state, amount)
  local wait = waits.named[state]
  if wait and not (wait.is_queued or job.total or job.free) then
    db.add(key.held, job.queue .. ':' .. job.name, amount)
    if job.tenant then
      db.add_score(key.tenant_held, job.tenant, amount)
    end
  end
end

local function count_chunks(job, from, to)
  local chunks = job.chunks or {}
  if to then
    chunks[to] = (chunks[to] or 0) + 1
  end
  if chunks[from] then
    chunks[from] = chunks[from] > 1 and chunks[from] - 1 or nil
  end
  job.chunks = (to or next(chunks)) and chunks
end

---@param to? string nil for a step that is being closed
function steps.move(job, step, to)
  local from, wait = step.state, waits.named[step.state]
  if from == 'ready' then
    lines.remove(lines.of(job, step), steps.id(job, step))
  elseif wait then
    steps.count_held(job, from, -1)
    if wait.leave then
      wait.leave(job, step)
    end
  end
  step.state = to
  if step.chunk then
    count_chunks(job, from, to)
  end
  if to and to ~= 'running' then
    if to ~= 'ready' then
      steps.count_held(job, to, 1)
    end
    steps.index(job, step)
  end
  hooks.run('moved', job, step, from, to)
end

-- Sends a step as far as it can go: to the first wait that holds it, or to the back of its line.
function steps.admit(job, step)
  local wait = waits.holding(job, step)
  if not wait then
    step.order, step.since = counters.next_in_sequence(), call.now
  end
  if wait and wait == step.state then
    steps.index(job, step) -- what it waits for may have changed
  else
    steps.move(job, step, wait or 'ready')
  end
end

-- Takes effect when the step is next admitted.
function steps.postpone(step, duration)
  step.due, step.since = call.now + duration, call.now
end

-- Gives a job a new step, which the caller then admits.
---@param chunk? integer
---@return Step
function steps.open(job, kind, chunk)
  -- The nils make Lua allocate room at once for the fields that every step soon gets.
  local step = {kind = kind, chunk = chunk, state = nil, order = nil, since = nil}
  if not chunk then
    job.step = step
  elseif not job.inline_chunks then
    job.inline_chunks = {step}
  elseif #job.inline_chunks < MOST_INLINE then
    table.insert(job.inline_chunks, step)
  else
    db.put(step, key.steps .. job.id, db.as_text(chunk))
  end
  return step
end

function steps.open_first(job)
  local kind = job.type == jobs.BATCH and 'start' or job.subject and 'finalize' or 'execute'
  return steps.open(job, kind)
end

local function place_inline(job, number)
  local inline = job.inline_chunks or NONE
  for place = 1, #inline do
    if inline[place].chunk == number then
      return place
    end
  end
end

function steps.close(job, step)
  steps.move(job, step, nil)
  local place = step.chunk and place_inline(job, step.chunk)
  if not step.chunk then
    job.step = nil
  elseif not place then
    db.put(nil, key.steps .. job.id, db.as_text(step.chunk))
  elseif job.inline_chunks[2] then
    table.remove(job.inline_chunks, place)
  else
    job.inline_chunks = nil
  end
end

---@param number string
---@return Step?
function steps.chunk(job, number)
  local place = place_inline(job, tonumber(number))
  return place and job.inline_chunks[place] or db.record(SHAPE, key.steps .. job.id, number)
end

-- All of a job's open steps: its chunks in order, and then its own.
---@return Step[]
function steps.of(job)
  local open = {unpack(job.inline_chunks or NONE)}
  if job.chunks then
    for _, number in ipairs(db.read('HKEYS', key.steps .. job.id)) do
      open[#open + 1] = steps.chunk(job, number)
    end
    table.sort(open, function(a, b) return a.chunk < b.chunk end)
  end
  open[#open + 1] = job.step
  return open
end

return steps
