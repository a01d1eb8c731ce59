-- Turns the records of format 1 into those of format 2, which format_2.lua then converts.
--
-- In format 1 a job was a hash of its payloads and of a JSON record that had all its open steps, by
-- name. Its errors were a list. Triggers and runs were JSON, with the fields that they still have.

local call = require('runtime.call')
local db = require('runtime.db')
local flex = require('features.batches.flex')
local history = require('features.schedules.history')
local key = require('runtime.keys')
local ok_times = require('features.schedules.ok_times')
local payloads = require('core.payloads')
local triggers = require('features.schedules.triggers')

local format_1 = {}

local UNCHANGED = {
  'name', 'type', 'queue', 'status', 'note', 'created', 'started', 'ended', 'attempts',
  'generation', 'by_ref', 'unique', 'unique_until', 'has_counts', 'errors',
  'parent', 'depth', 'max_depth', 'trigger', 'scheduled_for', 'zone', 'run', 'requested_of',
  'skipped', 'free', 'subject', 'cause', 'from_handler', 'failures',
  'scope', 'concurrency', 'total', 'opened', 'processed', 'slot',
  'last_error', 'failure', 'conflicts', 'rerun', -- number_error adds these four
}
local STATES = {queued = 'ready', delayed = 'delay'}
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

-- True if more errors are left than this script may move.
local function number_errors(id, old)
  local list = key.root .. 'old-errors:' .. id
  if redis.call('TYPE', key.errors .. id).ok == 'list' then
    redis.call('RENAME', key.errors .. id, list)
  end
  while call.work_left > 0 do
    local stored = redis.call('LPOP', list)
    if not stored then
      return false
    end
    number_error(id, old, cjson.decode(stored))
    call.work_left = call.work_left - 0.5 - #stored / BYTES_PER_JOB
  end
  return true
end

-- Long payloads are not copied: the old hash becomes theirs.
local function move_payloads(id, job)
  local hash, is_kept = key.job .. id, false
  for _, name in ipairs({'args', 'fields', 'result'}) do
    if redis.call('HSTRLEN', hash, name) > payloads.LONGEST_INLINE then
      job[name], is_kept = true, true
    else
      job[name] = redis.call('HGET', hash, name) or nil
    end
  end
  if is_kept then
    for _, name in ipairs({'record', 'args', 'fields', 'result'}) do
      if job[name] ~= true then
        db.write('HDEL', hash, name)
      end
    end
    db.write('RENAME', hash, key.payloads .. id)
  end
end

local function convert_step(id, job, old)
  local step = {
    kind = old.name == 'reserve' and 'finish' or old.name, chunk = tonumber(old.name),
    state = STATES[old.state] or old.state, order = tonumber(old.sequence), due = old.due,
    paid = old.paid, attempt = old.attempt, retried = old.retried, losses = old.losses,
    put_back = old.put_back,
  }
  job.put_back_since = old.unfit_since or job.put_back_since
  step.since = step.order and math.floor(step.order / 1000)
  if step.state == 'overlap' then
    step.place = job.order
  elseif step.state == 'slot' then
    job.flex_place = db.read('LPOS', key.root .. 'old-flex', id) * flex.SPACING
  end
  if step.chunk then
    step.kind, job.chunks = 'chunk', job.chunks or {}
    job.chunks[step.state] = (job.chunks[step.state] or 0) + 1
    job.step = not job.ended and {kind = 'finish', state = 'chunks'} or nil
    db.put(step, key.steps .. id, old.name)
    db.put(nil, key.chunks .. id, 'error:' .. old.name)
  else
    job.step = step
  end
end

-- A job named the next one in its chain. Each becomes a stage of its own, under its own id.
local function convert_link(id, job, old)
  local _, step = next(old.steps or {})
  local signal = job.skipped and 'skip' or step and step.state == 'chain' and 'wait' or 'go'
  if signal ~= 'go' or old.next_in_chain then
    job.stage, job.place = id, 1
    db.put({
      signal = signal, next = old.next_in_chain, size = 1, records = 1,
      inputs = signal ~= 'go' and 1 or nil,
      culprit = job.skipped and (job.note:match('^Not run: (.*), earlier') or 'a job'),
    }, key.stage .. id)
  end
end

-- Returns the job's record, or nil if it must be called again.
function format_1.job(id)
  local old = cjson.decode(redis.call('HGET', key.job .. id, 'record'))
  if number_errors(id, old) then
    return db.write('HSET', key.job .. id, 'record', cjson.encode(old))
  end
  local job = {order = tonumber(old.order), last_request = old.retry_request}
  for _, name in ipairs(UNCHANGED) do
    job[name] = old[name] or nil
  end
  job.trigger_name = job.trigger and db.text(key.trigger .. job.trigger, 'name')
  if job.run then
    job.run.scheduled_for = job.scheduled_for
  end
  -- An aborted job kept neither its time nor its place in a chain, and a batch not its records.
  local was_cut_short = not job.started or job.total and job.processed < job.total
  job.gave_up_records = job.status == 'Aborted' and not job.skipped and was_cut_short or nil
  convert_link(id, job, old)
  for _, step in pairs(old.steps or {}) do
    convert_step(id, job, step)
    call.work_left = call.work_left - 0.5
  end
  move_payloads(id, job)
  return job
end

-- It leaves a trigger alone if that is not in format 1, as does the next function.
function format_1.trigger(id)
  local is_json, trigger = pcall(cjson.decode, db.text(key.trigger .. id, 'record'))
  if is_json and type(trigger) == 'table' then
    db.put(trigger, key.trigger .. id, 'record')
  end
end

function format_1.runs(name)
  local hash = key.runs .. name
  if db.read('HEXISTS', hash, 'last') == 0 then
    return
  end
  local stored = db.as_table(db.read('HGETALL', hash))
  local last = tonumber(stored.last)
  format_1.trigger(db.text(key.trigger_ids, name) or '') -- judging its runs reads it
  db.delete(hash)
  db.put({last = last, succeeded = tonumber(stored.succeeded)}, hash, 'history')
  local known = db.put({spans = {}}, hash, 'ok')
  for number = math.max(last - 99, 1), last do
    local field = number .. ''
    local run = stored[field] and db.put(cjson.decode(stored[field]), hash, field)
    if run then
      known.since = known.since or last > 100 and run.scheduled_for or nil
      call.work_left = call.work_left - 0.2
    end
    if run and run.ended and run.not_ok then
      history.judge(name, run, run.not_ok > 0 and not triggers.is_deleted(name))
    end
    if run and run.ended and run.not_ok == 0 then
      ok_times.add(known, run.scheduled_for)
    end
  end
end

return format_1
