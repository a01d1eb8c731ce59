-- A batch's records and its chunks' results, and how long Redis keeps them.

local db = require('runtime.db')
local effects = require('core.effects')
local errors = require('core.errors')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local outcomes = require('core.outcomes')
local payloads = require('core.payloads')
local pressure = require('runtime.pressure')
local results = require('core.results')
local state = require('runtime.state')
local steps = require('core.steps')

key.define_records({
  'chunks:', -- <job id> hash: chunk number -> its records, until the chunk has ended
  'results:', -- <job id> hash: chunk number -> its result, until the batch is ok
})
key.define_indexes({
  'spare_records', -- zset: id by time of ending, of the aborted batches that still have records
})

---@class Job: Reader
---@field kept_chunks? integer how many chunks its start had stored at its last checkpoint
---@field gave_up_records? true they were deleted for lack of memory, so it cannot be retried

local records = {}

-- A chunk that has failed keeps its records in its error.
function records.of_chunk(job, step)
  if step.error then
    return (errors.between(job, step.error, step.error) or {}).records
  end
  return db.text(key.chunks .. job.id, db.as_text(step.chunk))
end

function records.free_chunk(job, step)
  db.put(nil, key.chunks .. job.id, db.as_text(step.chunk))
end

-- Results stay until `finish`, which may never read them, so they must not fill Redis before that.
function records.keep_result(job, step, text)
  local _, max = pressure.measure(0)
  local most = max > 0 and max / 10 or state.limit('batch_bytes')
  results.keep(job, key.results .. job.id, step.chunk, text, most)
end

hooks.on('checkpointed', function(job, _, checkpoint)
  job.kept_chunks = checkpoint.chunks or job.kept_chunks
end)

-- A start that does not succeed frees what it has stored since its last checkpoint. Any chunks
-- beyond what one script can delete are overwritten by the next attempt.
hooks.on_with('slot', 'stopped', function(job, step)
  if step.kind ~= 'start' then
    return
  elseif not job.kept_chunks then
    return db.delete(key.chunks .. job.id)
  end
  local stored = db.read('HLEN', key.chunks .. job.id)
  for chunk = math.max(job.kept_chunks, stored - 20000) + 1, stored do
    db.write('HDEL', key.chunks .. job.id, chunk)
  end
end)

-- The start yields all its records again, so whatever its checkpoints have kept would count twice.
function outcomes.kinds.start_over(job, step)
  effects.set_checkpoint(job, step, nil)
  payloads.set(job, 'fields', nil)
  db.delete(key.counts .. job.id)
  db.delete(key.chunks .. job.id)
  job.kept_chunks = nil
  steps.move(job, step, 'ready')
end

local function delete_all(job)
  db.delete(key.chunks .. job.id)
  db.delete(key.results .. job.id)
  db.write('ZREM', key.spare_records, job.id)
end

local function has_records_to_run(job)
  if job.total then
    return job.processed < job.total
  end
  return job.kept_chunks ~= nil
end

local function is_spare(job)
  local has_records = has_records_to_run(job) and not (job.gave_up_records or job.damaged)
  return job.status == 'Aborted' and has_records
end

-- An ended batch keeps what a retry would need. An aborted one does so only while Redis has room.
hooks.on('closed', function(job)
  if job.type ~= jobs.BATCH and not job.damaged then
    return
  elseif is_spare(job) and pressure.mark() >= pressure.TIGHT then
    job.gave_up_records = true
  end
  if jobs.is_ok(job) or job.gave_up_records or job.damaged then
    delete_all(job)
  elseif is_spare(job) then
    db.write('ZADD', key.spare_records, job.ended, job.id)
  elseif not has_records_to_run(job) then
    db.delete(key.chunks .. job.id)
  end
end)

hooks.on('trim', function(retention)
  local id = retention.is_tight and db.first(key.spare_records)
  if id then
    local job = jobs.get(id) or {id = id}
    job.gave_up_records = true
    delete_all(job)
    return true
  end
end)

hooks.on('check_retry', function(job)
  return job.gave_up_records and {refused = 'records_gone', id = job.id}
end)

hooks.on('reopened', function(job)
  if job.type == jobs.BATCH then
    db.write('ZREM', key.spare_records, job.id)
  end
end)

hooks.on('deleted', function(job)
  if job.type == jobs.BATCH or job.damaged then
    delete_all(job)
  end
end)

hooks.on('reindex', function(job)
  if is_spare(job) and not (job.step or job.chunks) then
    db.write('ZADD', key.spare_records, job.ended, job.id)
  end
end)

return records
