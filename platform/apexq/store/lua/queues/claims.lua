-- Picks the next steps of a queue for a turn, and says what its worker needs to run them.

local claims = ...
local batches = require('jobs.batches')
local call = require('runtime.call')
local counts = require('jobs.counts')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local jobs = require('jobs.jobs')
local leases = require('queues.leases')
local lines = require('queues.lines')
local outcomes = require('jobs.outcomes')
local payloads = require('jobs.payloads')
local salvage = require('jobs.salvage')
local slot = require('waits.slot')
local state = require('runtime.state')
local steps = require('jobs.steps')

function claims.describe(job, step)
  local subject = job.subject and jobs.get(job.subject) or job
  return {
    job_id = job.id, name = job.name, kind = step.kind, chunk = step.chunk,
    attempt = step.attempt, generation = job.generation,
    fields = payloads.fields(job), records = step.chunk and batches.records(job, step),
    number_of_errors = subject.errors, scope = job.scope, concurrency = job.concurrency,
    depth = job.depth, max_depth = job.max_depth,
    trigger_id = job.trigger, scheduled_for = job.scheduled_for, zone = job.zone,
    subject_id = job.subject, cause = job.cause, failures = job.failures,
    counts = subject.has_counts,
  }
end

-- Comes after the flush, so that a chunk sees the counts of the one just before it.
function claims.add_counts(described)
  for _, claim in ipairs(described) do
    if claim.counts then
      claim.counts, claim.counts_cursor = counts.first_page(claim.subject_id or claim.job_id)
    end
  end
  return described
end

-- A job that was submitted by name before any worker had published it may be in the wrong queue, or
-- have the wrong first step. True if it had to be moved.
local function reroute(job, step)
  local definition = not job.started and definitions.of(job)
  if not definition then
    return false
  end
  local queue = job.by_ref and definition.queue or job.queue
  local is_misplaced = queue ~= job.queue
    or (definition.type == jobs.BATCH) ~= (job.type == jobs.BATCH)
  job.type, job.by_ref = definition.type, nil
  if is_misplaced then
    steps.close(job, step)
    if job.type ~= jobs.BATCH then
      slot.give_back(job)
    end
    job.queue, step = queue, steps.open_first(job)
    step.paid = true
    steps.admit(job, step)
  end
  return is_misplaced
end

local function is_burst(name)
  local definition = call.definitions.jobs[name]
  return definition and definition.burst
end

-- A step that lost a worker runs alone from then on, so that a crash is blamed on the right one.
local function may_share_a_lease(job, step)
  return is_burst(job.name) and step.kind ~= 'start' and not step.losses
end

local function timeout(job, step)
  local definition = call.definitions.jobs[job.name]
  if not definition then
    return call.MINUTE -- the worker will only put it back
  end
  return step.kind == 'start' and definition.start_timeout or definition.timeout
end

local function grant(lease, job, step)
  local claim = claims.describe(job, step)
  if not claim.fields or step.chunk and not claim.records then
    return salvage.fail(job, 'Its arguments or its records are missing.')
  end
  outcomes.begin(job, step)
  claim.attempt = step.attempt
  lease.timeout = math.max(lease.steps[1] and lease.timeout or 0, timeout(job, step))
  lease.deadline, lease.overdue = call.now + lease.timeout, nil
  lease.steps[#lease.steps + 1] = steps.id(job, step)
  return claim
end

-- Adds a ready step to the lease if it can. True if the lease can then take no other.
local function offer(lease, taken, job, step)
  if reroute(job, step) then
    return false
  end
  local may_share = may_share_a_lease(job, step)
  if may_share or not taken[1] then
    taken[#taken + 1] = grant(lease, job, step)
  end
  return not may_share and taken[1] ~= nil
end

local function take_from_lines(token, lease, taken, most)
  local function wanted(name)
    return is_burst(name) and most - #taken or 1
  end
  local looked_at = 0
  while looked_at < call.PAGE do
    if looked_at > 0 or not lines.are_filed() then
      leases.save(token, lease)
      db.settle()
    end
    local line, ids, has_rivals = lines.next(lease.queue, wanted)
    if not line then
      return
    end
    looked_at = looked_at + math.max(#ids, 1)
    for _, id in ipairs(ids) do
      local before, job, step = #taken, steps.find(id, 'ready')
      local is_full = job and offer(lease, taken, job, step) or #taken == most
      if not job then
        lines.drop(line, id)
      elseif has_rivals and #taken > before then
        lines.send_lane_to_the_back(line)
      end
      if is_full then
        return
      end
    end
  end
end

-- Adds steps to an empty lease: one, or up to `most` that may share it. Returns their claims.
function claims.take(token, lease, most)
  local taken = {}
  if not state.is_paused(lease.queue) then
    local job, step = lines.sole_arrival(lease.queue)
    if job then
      offer(lease, taken, job, step)
    else
      take_from_lines(token, lease, taken, most)
    end
  end
  return taken
end
