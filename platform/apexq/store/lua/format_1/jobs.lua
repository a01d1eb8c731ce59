-- In format 1, a job was a hash of its payloads and a JSON record that had all its open steps, by
-- name. Its errors were a list.

local old_jobs = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local flex = require('queues.flex')
local indexes = require('jobs.indexes')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local leases = require('queues.leases')
local ledger = require('quota.ledger')
local payloads = require('jobs.payloads')
local runs = require('schedules.runs')
local slot = require('waits.slot')
local stages = require('jobs.stages')
local steps = require('jobs.steps')

local UNCHANGED = {
  'name', 'type', 'queue', 'status', 'note', 'created', 'started', 'ended', 'attempts',
  'generation', 'by_ref', 'unique', 'unique_until', 'has_counts', 'errors',
  'parent', 'depth', 'max_depth', 'trigger', 'scheduled_for', 'zone', 'run', 'requested_of',
  'skipped', 'free', 'subject', 'cause', 'from_handler', 'failures',
  'scope', 'concurrency', 'total', 'opened', 'processed', 'slot',
  'last_error', 'failure', 'conflicts', 'rerun', -- these four are added by number_errors
}
local STATES = {queued = 'ready', delayed = 'delay'}
local NOT_REFUNDABLE = 0 -- in place of the minute of a step's charge, which was not stored
local BYTES_PER_JOB = 5000 -- take about as long to copy as a plain job does to convert

-- The first `old_errors` of the list were waiting to be run again, or else to be dropped.
local function number_error(id, old, failure)
  local is_due_to_rerun = not old.ended and (old.old_errors or 0) > 0
  old.old_errors = is_due_to_rerun and old.old_errors - 1 or nil
  if is_due_to_rerun and not (failure.clash or failure.chunk) then
    return
  end
  old.last_error = (old.last_error or 0) + 1
  if failure.clash then
    old.conflicts = old.conflicts or {}
    table.insert(old.conflicts, old.last_error)
  elseif not failure.chunk then
    old.failure = old.last_error
  elseif is_due_to_rerun then
    old.rerun = {after = 0, upto = old.last_error, left = (old.rerun and old.rerun.left or 0) + 1}
  end
  failure.number, failure.clash = old.last_error, nil
  db.write('ZADD', key.errors .. id, failure.number, cjson.encode(failure))
end

-- Moves one page. Returns the work done, and whether more errors are left.
local function number_errors(id, old)
  local list, work = key.root .. 'old-errors:' .. id, 0
  if redis.call('TYPE', key.errors .. id).ok == 'list' then
    redis.call('RENAME', key.errors .. id, list)
  end
  while work <= call.PAGE do
    local stored = redis.call('LPOP', list)
    if not stored then
      return work
    end
    number_error(id, old, cjson.decode(stored))
    work = work + 0.5 + #stored / BYTES_PER_JOB
  end
  return work, true
end

-- Long payloads are not copied: the old hash becomes theirs.
local function move_payloads(id, job)
  local hash, is_kept = key.job .. id, false
  for _, name in ipairs({'args', 'fields', 'result'}) do
    if db.read('HSTRLEN', hash, name) > payloads.LONGEST_INLINE then
      job[name], is_kept = true, true
    else
      job[name] = db.read('HGET', hash, name) or nil
      db.write('HDEL', hash, name)
    end
  end
  db.write('HDEL', hash, 'record')
  if is_kept then
    db.write('RENAME', hash, key.payloads .. id)
  end
end

-- Its worker is gone, so it gets a lease that has run out, and is recovered as any other.
local function leave_running(job, step)
  local id = steps.id(job, step)
  local token = 'upgrade:' .. id
  leases.save(token, {
    queue = job.queue, definitions = '', serial = 1, steps = {id},
  })
  leases.extend(token, 0)
end

local function convert_step(job, old)
  local step = {
    kind = old.name, chunk = tonumber(old.name), order = tonumber(old.sequence), due = old.due,
    paid = old.paid and NOT_REFUNDABLE, has_waited = old.has_waited, attempt = old.attempt,
    retried = old.retried, losses = old.losses, put_back = old.put_back,
  }
  local state = STATES[old.state] or old.state
  job.put_back_since = old.unfit_since or job.put_back_since
  if step.chunk then
    step.kind = 'chunk'
    job.step = not job.ended and {kind = 'finish', state = 'chunks', prepaid = true} or nil
    db.write('HDEL', key.chunks .. job.id, 'error:' .. old.name)
  elseif old.name == 'reserve' then
    step.kind, step.prepaid, job.needs = 'finish', true, old.cost
    state = state == 'quota' and 'reservation' or state
  end
  if state == 'ready' then
    step.since = math.floor(step.order / 1000)
  elseif state == 'quota' and job.reserved then -- a chunk's retry, which can now borrow
    state, step.due = 'delay', call.now
  end
  if state == 'quota' or state == 'reservation' or state == 'overlap' then
    step.place = job.order - counters.get().order -- as it was, and before any that come later
  end
  steps.open(job, step)
  if state == 'slot' then
    step.state = state
    flex.add(job, false, db.read('LPOS', key.root .. 'old-flex', job.id) * flex.SPACING)
  else
    steps.move(job, step, state)
  end
  if state == 'running' then
    leave_running(job, step)
  end
end

local function file_holdings(job, old)
  if job.slot then
    slot.take(job)
  end
  if old.reserved then
    ledger.reserve(job, old.reserved)
  end
  if job.run then
    job.run.scheduled_for = job.scheduled_for
  end
  if job.run and old.steps then
    runs.file_as_open(job)
  end
  -- An aborted job kept neither its time nor its place in a chain, and a batch not its records.
  local was_cut_short = not job.started or job.total and job.processed < job.total
  job.gave_up_records = job.status == 'Aborted' and not job.skipped and was_cut_short or nil
end

-- It was filed under its trigger's id.
local function file_for_searches(job)
  if job.trigger then
    job.trigger_name = db.text(key.trigger .. job.trigger, 'name')
    db.write('ZREM', key.by_trigger .. job.trigger, job.id)
    indexes.add(job)
  end
  indexes.add_failure(job)
end

-- A job named the next in its chain. Each becomes a stage of its own, under its own id.
local function link(job, old)
  local _, step = next(old.steps or {})
  local signal = job.skipped and 'skip' or step and step.state == 'chain' and 'wait' or 'go'
  if signal == 'go' and not old.next_in_chain then
    return
  end
  stages.join(job, job.id, {
    signal = signal, next = old.next_in_chain, inputs = signal ~= 'go' and 1 or nil,
    culprit = job.skipped and (job.note:match('^Not run: (.*), earlier') or 'a job'),
  })
  stages.file(job, stages.standing_of(job))
end

function old_jobs.convert(id)
  if redis.call('TYPE', key.job .. id).ok ~= 'hash' then
    return 0
  end
  local old = cjson.decode(db.read('HGET', key.job .. id, 'record'))
  local work, has_more_errors = number_errors(id, old)
  if has_more_errors then
    db.write('HSET', key.job .. id, 'record', cjson.encode(old))
    return work, true
  end

  local job = {order = tonumber(old.order), last_request = old.retry_request}
  for _, name in ipairs(UNCHANGED) do
    job[name] = old[name] or nil
  end
  move_payloads(id, job)
  jobs.add(id, job, jobs.filed_status(job))
  file_for_searches(job)
  link(job, old)
  file_holdings(job, old)
  for _, step in pairs(old.steps or {}) do
    convert_step(job, step)
    work = work + 0.5
  end
  return work + 1
end
