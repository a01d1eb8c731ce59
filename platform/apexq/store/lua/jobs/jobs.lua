-- A job's life: it is created, concludes, may be reopened, and is deleted.

local jobs = ...
local batches = require('jobs.batches')
local call = require('runtime.call')
local chain = require('waits.chain')
local counters = require('runtime.counters')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local errors = require('jobs.errors')
local expiry = require('jobs.expiry')
local hooks = require('jobs.hooks')
local indexes = require('jobs.indexes')
local key = require('runtime.keys')
local payloads = require('jobs.payloads')
local reservation = require('waits.reservation')
local results = require('jobs.results')
local runs = require('schedules.runs')
local shapes = require('shapes')
local slot = require('waits.slot')
local stages = require('jobs.stages')
local steps = require('jobs.steps')
local unique = require('jobs.unique')

jobs.BATCH = 'BatchApex'

local MOST_INHERITED_TAGS = 20

-- Its status as the indexes have it, which tell apart the two ways of being Completed.
function jobs.filed_status(job)
  return job.status == 'Completed' and job.errors and 'CompletedWithErrors' or job.status
end

function jobs.is_ok(job)
  return job.status == 'Completed' and not job.errors
end

-- The state of its open step or, among chunks, the one that says most about the batch.
function jobs.step_state(job)
  local chunks = job.chunks
  if chunks and not chunks.suspended then
    return chunks.running and 'running' or chunks.quota and 'quota' or chunks.memory and 'memory'
      or chunks.ready and 'ready' or 'delay'
  end
  return job.step and job.step.state
end

-- Whose turn it takes, in queues and for slots: its tenant's, that of runs, or that of the rest.
function jobs.party(job)
  return job.tenant and '=' .. job.tenant or job.run and 'runs' or ''
end

local function open_status(job)
  local state = jobs.step_state(job)
  if state == 'running' then
    return job.step.kind == 'start' and 'Preparing' or 'Processing'
  elseif state ~= 'ready' and state ~= 'delay' then
    return 'Holding'
  end
  return job.total and 'Processing' or 'Queued'
end

-- An open job's status follows from its steps, so no transition can leave it wrong.
local function file(job, filed_as)
  if not job.ended then
    job.status = open_status(job)
  end
  local status = jobs.filed_status(job)
  if status ~= filed_as then
    if filed_as then
      db.write('ZREM', key.by_status .. filed_as .. ':' .. job.name, job.id)
    end
    db.write('ZADD', key.by_status .. status .. ':' .. job.name, job.order, job.id)
  end
  job.id = nil
end

---@return Job?
function jobs.get(id)
  local job = db.record(shapes.job, key.job .. id)
  if job and not job.id then
    job.id = id
    db.before_flush(file, job, jobs.filed_status(job))
  end
  return job
end

---@param job Job
---@param filed_as? string the status under which the indexes already have it
function jobs.add(id, job, filed_as)
  job.id = id
  db.before_flush(file, job, filed_as)
  return db.put(job, key.job .. id)
end

local function with_tags(inherited, own)
  local tags, has = {}, {}
  for _, list in ipairs({inherited, own}) do
    for _, tag in ipairs(list) do
      tags[#tags + 1], has[tag] = not has[tag] and tag or nil, true
    end
  end
  return tags
end

-- `spec` says what to run and `origin` where it comes from. Its first step is yet to be admitted.
function jobs.create(id, spec, arguments, origin, due)
  spec = definitions.resolve(spec, arguments)
  local job = {
    id = id, name = spec.name, type = spec.type, queue = spec.queue,
    by_ref = spec.by_ref or nil, has_own_queue = spec.has_own_queue,
    scope = spec.scope, concurrency = spec.concurrency,
    priority = spec.priority, tenant = spec.tenant,
    tags = spec.tags and with_tags(origin.tags or {}, spec.tags),
    lifetime = not origin.expires and spec.expires or nil,
    order = counters.next_order(), created = call.now,
  }
  for field, value in pairs(origin) do
    job[field] = job[field] or value
  end
  jobs.add(id, job)
  payloads.set(job, 'args', arguments)
  expiry.begin(job, due)
  if db.memo.last_name ~= job.name then
    db.memo.last_name = job.name
    db.write('SADD', key.names, job.name)
  end
  indexes.add(job)
  return job, steps.open_first(job)
end

-- What a job hands down to the jobs that it starts. A finalizer stands in for the job it finalizes.
function jobs.lineage(parent)
  return {
    parent = parent.subject or parent.id,
    depth = (parent.depth or 1) + 1,
    max_depth = parent.max_depth,
    priority = parent.priority,
    tenant = parent.tenant,
    tags = parent.tags and {unpack(parent.tags, 1, MOST_INHERITED_TAGS)},
    headers = parent.headers,
    trigger = parent.trigger,
    trigger_name = parent.trigger_name,
    scheduled_for = parent.scheduled_for,
    zone = parent.zone,
    from_handler = parent.from_handler,
    failures = parent.free and parent.failures,
  }
end

local function ended_index(job)
  return key.ended .. (jobs.is_ok(job) and 'ok' or 'not-ok')
end

-- Gives the job its final status. Steps that are running are left to end, with no effect.
function jobs.conclude(job, status, note)
  job.status, job.note, job.ended, job.put_back_since = status, note, call.now, nil
  if job.step and job.step.state ~= 'running' then
    job.due = not job.started and job.step.due or nil
    steps.give_up(job, job.step)
  end
  if job.type == jobs.BATCH then
    batches.stop(job)
  end
  reservation.refund(job)
  db.write('HINCRBY', key.outcomes, jobs.filed_status(job) .. ':' .. job.name, 1)
  indexes.add_failure(job)
  expiry.stop(job)
  if job.handed_on and jobs.is_ok(job) then
    results.hand_on(job)
  end
  chain.note(job)
  jobs.close_if_idle(job)
end

function jobs.complete(job)
  local first_error = job.errors and errors.first(job)
  local note = first_error and errors.summary(first_error) or job.gave_up_schedule
    and 'A schedule that it asked for was given up, since its name was still taken.'
  jobs.conclude(job, 'Completed', note)
end

-- One that was only skipped is from now on not put back with its chain.
function jobs.abort(job, reason)
  if not job.ended then
    jobs.conclude(job, 'Aborted', reason)
  elseif job.skipped then
    job.skipped, job.note = nil, reason
    expiry.stop(job)
    chain.note(job)
  end
end

-- An ended job keeps its slot, its unique key and its place in a run until its last step has ended.
function jobs.close_if_idle(job)
  if job.step or job.chunks then
    return
  end
  if job.type == jobs.BATCH then
    batches.close(job)
  end
  unique.free(job)
  hooks.finalize(job)
  db.write('ZADD', ended_index(job), job.ended, job.id)
  slot.give_back(job)
  runs.leave(job)
end

-- The caller goes on to open a step, or to conclude the job again.
function jobs.reopen(job)
  db.write('ZREM', ended_index(job), job.id)
  indexes.remove_failure(job)
  job.ended, job.note, job.skipped, job.progress = nil, nil, nil, nil
  job.generation = (job.generation or 0) + 1
  unique.take(job)
  runs.rejoin(job)
  batches.unlist(job)
  chain.note(job)
end

function jobs.delete(job)
  local id = job.id
  db.write('ZREM', ended_index(job), id)
  db.write('ZREM', key.by_status .. jobs.filed_status(job) .. ':' .. job.name, id)
  indexes.remove(job)
  indexes.remove_failure(job)
  if job.stage then
    stages.leave(job)
    chain.advance(job.stage)
  end
  batches.unlist(job)
  runs.forget(job)
  for _, part in ipairs({'payloads', 'counts', 'log', 'errors', 'chunks', 'results'}) do
    db.write('UNLINK', key[part] .. id)
  end
  db.put(nil, key.job .. id)
end
