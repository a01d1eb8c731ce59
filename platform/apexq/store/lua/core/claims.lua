-- Picks a queue's next steps for a worker, and says what the worker needs to run them.

local call = require('runtime.call')
local deferred = require('runtime.deferred')
local definitions = require('core.definitions')
local effects = require('core.effects')
local gates = require('core.gates')
local hooks = require('core.hooks')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local lines = require('core.lines')
local options = require('core.options')
local payloads = require('core.payloads')
local salvage = require('core.salvage')
local state = require('runtime.state')
local steps = require('core.steps')
local waits = require('core.waits')

local claims = {}

-- The Claim of store/turns.py. Most claims have few of its fields, and even a field that is nil
-- takes time and memory.
function claims.describe(job, step)
  local claim = {
    job_id = job.id, name = job.name, kind = step.kind, fields = payloads.fields(job),
    tenant = job.tenant,
  }
  if step.chunk or job.has_counts then
    claim.chunk, claim.has_counts = step.chunk, job.has_counts
  end
  if job.headers or job.depth or job.max_depth then
    claim.headers, claim.depth, claim.max_depth = job.headers, job.depth, job.max_depth
  end
  -- `retried` and `losses` need no test here, since a step that has them is past attempt 1.
  if step.attempt > 1 or job.generation or job.errors or job.has_checkpoints then
    claim.attempt, claim.retried, claim.generation = step.attempt, step.retried, job.generation
    claim.checkpoint, claim.number_of_errors = effects.checkpoint(job, step), job.errors
    claim.losses = step.is_suspect and step.losses
  end
  hooks.run('describe', job, step, claim)
  return claim
end

local function attach(reply, claim, part)
  if claim[part] and #claim[part] > payloads.LONGEST_INLINE then
    reply.attachments = reply.attachments or {}
    table.insert(reply.attachments, claim[part])
    claim[part] = #reply.attachments
  end
end

-- Moves the claims' long texts into the attachments of a reply, and returns that.
function claims.attach_long_texts(described, reply)
  for i = 1, #described do
    attach(reply, described[i], 'fields')
    attach(reply, described[i], 'records')
  end
  return reply
end

-- True for the claim of a step that may have killed two workers. Its worker must make room for it.
function claims.needs_isolation(claim)
  return claim.losses and claim.losses >= 2
end

-- A job that was submitted before any worker had published it may be in the wrong line, or have the
-- wrong first step. This corrects it.
local function follow_definition(job, step)
  local definition = not job.started and definitions.named(job.name)
  if not definition or not job.by_ref and job.type == definition.type then
    return
  end
  local right = options.with_definition(job, payloads.fields(job))
  local is_misplaced = (definition.type == jobs.BATCH) ~= (job.type == jobs.BATCH)
    or right.queue ~= job.queue or right.priority ~= job.priority or right.tenant ~= job.tenant
  if is_misplaced then
    steps.close(job, step)
    indexes.remove(job)
  end
  for name, value in pairs(right) do
    job[name] = value
  end
  job.type, job.by_ref, job.has_own_queue = definition.type, nil, nil
  if is_misplaced then
    indexes.add(job)
    steps.open_first(job).charged = step.charged
    steps.admit(job, job.step)
  end
end

-- False if the step has ended instead, or must wait again.
local function is_still_ready(job, step)
  follow_definition(job, step)
  if step.state == 'ready' then
    hooks.run('claiming', job, step)
  end
  local wait = step.state == 'ready' and waits.holding(job, step)
  if wait then
    steps.move(job, step, wait)
  end
  return step.state == 'ready'
end

local function asks_for_bursts(name)
  local definition = definitions.own().jobs[name]
  return definition and definition.burst
end

-- Whether a lease may take several steps of this job at once.
local function takes_several(lease, name)
  local quick = call.memo.quick
  return lease.is_wide or quick and quick[name] or asks_for_bursts(name)
end

-- A step that has lost a worker joins no burst, so that a crash is blamed on the right step. A
-- batch's finish may be slow even if its chunks are quick.
local function may_share(lease, job, step)
  if lease.is_wide then
    return true
  elseif step.losses or step.kind == 'start' then
    return false
  end
  return takes_several(lease, job.name) and (step.kind ~= 'finish' or asks_for_bursts(job.name))
end

local function start(lease, line, job, step, id)
  step.attempt, job.attempts = (step.attempt or 0) + 1, (job.attempts or 0) + 1
  local claim = claims.describe(job, step)
  if not claim.fields or step.chunk and not claim.records then
    return salvage.fail(job, 'Its arguments or its records are missing.')
  end
  steps.move(job, step, 'running')
  job.started = job.started or call.now
  if lease.is_wide then
    jobs.file_as_running(job)
  end
  lease.steps[#lease.steps + 1] = id
  hooks.run('started', job, step, lease, line)
  return claim
end

-- Adds one step of a line to the lease, if it can. True if the claim can then take no other.
local function take(lease, taken, line, id)
  local job, step = salvage.step(id, 'ready')
  if not job then -- only damage leaves such an id behind
    lines.remove(line, id)
  elseif is_still_ready(job, step) then
    local is_shared = may_share(lease, job, step)
    if is_shared or not taken[1] then
      taken[#taken + 1] = start(lease, line, job, step, id)
    end
    return taken[1] and (not is_shared or claims.needs_isolation(taken[#taken]))
  end
end

-- Takes steps of one line, for as long as its gates stay open. True if the claim is then complete.
local function take_each(lease, taken, most, line, ids)
  for i = 1, #ids do
    if i > 1 and gates.closed(line, true) then
      return false
    elseif take(lease, taken, line, ids[i]) or #taken == most then
      return true
    end
  end
end

-- Takes from the line whose turn it is. Returns how many things it looked at, or nil once the claim
-- is complete.
local function take_from_next_line(lease, taken, most)
  local line, rival, others_wait = gates.next_line(lease.queue, 0, true)
  if not line then
    return line == false and 1 or nil
  end
  local before = #taken
  local wanted = not others_wait and takes_several(lease, line.name) and most - before or 1
  local ids = lines.head(line, rival, wanted)
  if ids[2] then
    steps.prefetch(ids)
  end
  local is_complete = take_each(lease, taken, most, line, ids)
  if others_wait and #taken > before then
    lines.note_start(line)
  end
  return not is_complete and math.max(#ids, 1) or nil
end

-- Adds steps to a lease: one, or up to `most` that may share it. Returns their claims.
---@param quick? table<string, true> the names of jobs that may share it without `burst=True`
function claims.take(lease, most, quick)
  local taken = {}
  call.memo.quick = quick
  deferred.run()
  -- Priorities are exact only once all the gates that are due have opened.
  if state.is_paused(lease.queue) or gates.open_those_due() then
    return taken
  end
  local line, ids = lines.sole_arrivals(lease.queue)
  if line and not gates.closed(line, true) then
    take_each(lease, taken, most, line, ids)
    return taken
  end
  local looked_at = 0
  repeat
    looked_at = looked_at + (take_from_next_line(lease, taken, most) or call.PAGE)
    deferred.run()
  until looked_at >= call.PAGE
  return taken
end

return claims
