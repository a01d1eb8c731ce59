-- Picks the next steps of a queue for a turn, and says what its worker needs to run them.

local claims = ...
local batches = require('jobs.batches')
local call = require('runtime.call')
local checkpoints = require('jobs.checkpoints')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local expiry = require('jobs.expiry')
local gates = require('queues.gates')
local indexes = require('jobs.indexes')
local jobs = require('jobs.jobs')
local leases = require('queues.leases')
local lines = require('queues.lines')
local memory = require('waits.memory')
local outcomes = require('jobs.outcomes')
local payloads = require('jobs.payloads')
local salvage = require('jobs.salvage')
local slot = require('waits.slot')
local state = require('runtime.state')
local steps = require('jobs.steps')
local throttles = require('queues.throttles')

function claims.describe(job, step)
  local subject = job.subject and jobs.get(job.subject) or job
  return {
    job_id = job.id, name = job.name, kind = step.kind, chunk = step.chunk,
    attempt = step.attempt, retried = step.retried, generation = job.generation,
    fields = payloads.fields(job), records = step.chunk and batches.records(job, step),
    number_of_errors = subject.errors, scope = job.scope, concurrency = job.concurrency,
    tenant = job.tenant, headers = job.headers, depth = job.depth, max_depth = job.max_depth,
    trigger_id = job.trigger, scheduled_for = job.scheduled_for, zone = job.zone,
    subject_id = job.subject, cause = job.cause, failures = job.failures,
    has_counts = subject.has_counts, losses = step.is_suspect and step.losses,
    stage = job.stage, checkpoint = checkpoints.get(job, step),
  }
end

local function attach(reply, claim, part)
  if claim[part] and #claim[part] > payloads.LONGEST_INLINE then
    reply.attachments = reply.attachments or {}
    table.insert(reply.attachments, claim[part])
    claim[part] = #reply.attachments
  end
end

function claims.add_to(reply, described)
  for _, claim in ipairs(described) do
    attach(reply, claim, 'fields')
    attach(reply, claim, 'records')
  end
  reply.claims = described
  return reply
end

-- A job that was submitted by name before any worker had published it may be in the wrong line, or
-- have the wrong first step. True if it had to be moved.
local function reroute(job, step)
  local definition = not job.started and definitions.named(job.name)
  if not definition or not job.by_ref and job.type == definition.type then
    return false
  end
  local should = job.by_ref and definitions.resolve(job, payloads.fields(job)) or job
  local is_misplaced = (definition.type == jobs.BATCH) ~= (job.type == jobs.BATCH)
    or should.queue ~= job.queue or should.priority ~= job.priority or should.tenant ~= job.tenant
  if job.by_ref and definition.expires and not job.expires then
    expiry.set(job, step.since + definition.expires)
  end
  job.type, job.by_ref, job.has_own_queue = definition.type, nil, nil
  if is_misplaced then
    steps.close(job, step)
    slot.give_back(job)
    indexes.remove(job)
    job.queue, job.priority, job.tenant = should.queue, should.priority, should.tenant
    indexes.add(job)
    steps.open_first(job).paid = step.paid
    job.step.has_waited = true -- or it would lose its slot to those behind it
    steps.admit(job, job.step)
  end
  return is_misplaced
end

-- A throttled step is claimed alone, so that it starts when its permits say.
local function is_burst(name)
  local definition = call.definitions.jobs[name]
  return definition and definition.burst and not definition.throttles
end

-- A step that lost a worker runs alone from then on, so that a crash is blamed on the right one.
local function may_share_a_lease(job, step)
  return is_burst(job.name) and step.kind ~= 'start' and not step.losses
end

local function grant(lease, job, step)
  local claim = claims.describe(job, step)
  if not claim.fields or step.chunk and not claim.records then
    return salvage.fail(job, 'Its arguments or its records are missing.')
  end
  outcomes.begin(job, step)
  claim.attempt = step.attempt
  local permits = throttles.gates(job.name, job.tenant)
  if permits[1] then
    throttles.take(permits, lines.of(job))
    lease.permits, step.passed_over = permits, nil
  end
  lease.steps[#lease.steps + 1] = steps.id(job, step)
  return claim
end

-- Adds a ready step to the lease if it can. True if the lease can then take no other.
local function offer(lease, taken, job, step)
  if reroute(job, step) or job.expires and expiry.enforce(job, step) then
    return false
  elseif not memory.try(job, step) then
    steps.move(job, step, 'memory')
    return false
  end
  local may_share = may_share_a_lease(job, step)
  if may_share or not taken[1] then
    taken[#taken + 1] = grant(lease, job, step)
  end
  return not may_share and taken[1] ~= nil
end

-- Offers the steps of one line. True if the lease can take no more.
local function take_from(line, ids, lease, taken, most)
  local gate, opens_at = gates.closed_for(line.name, line.tenant, line)
  if gate then
    return gates.park(line, gate, opens_at)
  end
  for _, id in ipairs(ids) do
    local job, step = steps.find(id, 'ready')
    if not job then
      lines.drop(line, id)
    elseif offer(lease, taken, job, step) or #taken == most then
      return true
    end
  end
end

-- Sees to whatever is first in the queue. Returns how many things it looked at, or nil if the
-- claim is complete.
local function take_next(lease, taken, most)
  local opened = gates.open_those_due(lease.queue)
  if opened > 0 then
    return opened
  end
  local lane, has_rivals = lines.first_lane(lease.queue)
  if not lane then
    return nil
  elseif gates.is_gate(lane) then
    gates.let_a_lane_return(lease.queue, lane)
    return 1
  end
  local before = #taken
  local line, ids = lines.next(lease.queue, lane, function(name)
    return not has_rivals and is_burst(name) and most - before or 1
  end)
  local is_done = take_from(line, ids, lease, taken, most)
  if (has_rivals or lease.permits) and #taken > before then -- a gate may hide its rivals
    lines.send_lane_to_the_back(line)
  end
  return not is_done and math.max(#ids, 1) or nil
end

local function take_from_lines(token, lease, taken, most)
  local looked_at = 0
  repeat
    if looked_at > 0 or not lines.are_filed() then
      leases.save(token, lease)
      db.settle()
    end
    looked_at = looked_at + (take_next(lease, taken, most) or call.PAGE)
  until looked_at >= call.PAGE
end

-- Adds steps to an empty lease: one, or up to `most` that may share it. Returns their claims.
function claims.take(token, lease, most)
  local taken = {}
  if not state.is_paused(lease.queue) then
    local job, step = lines.sole_arrival(lease.queue)
    if job and not gates.stand_before(job.name) then
      offer(lease, taken, job, step)
    else
      take_from_lines(token, lease, taken, most)
    end
  end
  return taken
end
