-- A batch's chunks. Only `concurrency` of them are open as steps at a time.

local batches = ...
local db = require('runtime.db')
local errors = require('jobs.errors')
local key = require('runtime.keys')
local steps = require('jobs.steps')

-- After start, or on a retry: finish is opened at once, and waits for the chunks that are to run.
function batches.go_on(job)
  local failed = errors.failed_chunks(job)
  job.rerun = failed > 0 and {after = 0, upto = job.last_error, left = failed} or nil
  job.needs = job.total - job.processed + failed + 1
  steps.admit(job, steps.open(job, {kind = 'finish', prepaid = true}))
end

function batches.has_chunks_to_run(job)
  return job.processed < job.total or job.rerun ~= nil
end

local function next_to_rerun(job)
  local rerun = job.rerun
  while rerun and rerun.after < rerun.upto do
    local failure = errors.between(job, rerun.after + 1, rerun.upto)
    rerun.after = failure and failure.number or rerun.upto
    if failure and failure.records then
      return failure.chunk, failure.number
    end
  end
end

-- The number of the next chunk to open and, if it failed before, that of its error.
function batches.next_chunk(job)
  if job.unfinished then
    local chunk = table.remove(job.unfinished, 1)
    job.unfinished = job.unfinished[1] and job.unfinished
    return chunk
  elseif job.opened < job.total then
    job.opened = job.opened + 1
    return job.opened
  end
  return next_to_rerun(job)
end

function batches.records(job, step)
  if step.error then
    return (errors.between(job, step.error, step.error) or {}).records
  end
  return db.read('HGET', key.chunks .. job.id, db.as_text(step.chunk)) or nil
end

---@param failure? Failure if the chunk has failed for good
function batches.end_chunk(job, step, failure)
  if failure then
    failure.chunk, failure.records = step.chunk, batches.records(job, step)
    errors.add_to_count(job, 1)
    errors.record(job, step.kind, failure)
  end
  if step.error then
    errors.remove(job, step.error)
    errors.add_to_count(job, -1)
    job.rerun.left = job.rerun.left - 1
    job.rerun = job.rerun.left > 0 and job.rerun or nil
  else
    job.processed = job.processed + 1
    db.write('HDEL', key.chunks .. job.id, db.as_text(step.chunk))
  end
end

---@return Step[]
function batches.open_chunks(job)
  local open = {}
  for _, number in ipairs(db.fields(key.steps .. job.id)) do
    open[#open + 1] = steps.chunk(job, number)
  end
  return open
end

-- Closes the chunks of an ended batch that are not running, and notes them for a retry.
function batches.stop(job)
  job.rerun, job.needs = nil, nil
  if not job.chunks then
    return
  end
  local unfinished = job.unfinished or {}
  for _, step in ipairs(batches.open_chunks(job)) do
    if step.state ~= 'running' then
      steps.give_up(job, step)
      unfinished[#unfinished + 1] = not step.error and step.chunk or nil
    end
  end
  table.sort(unfinished)
  job.unfinished = job.status == 'Failed' and unfinished[1] and unfinished or nil
end

function batches.can_go_on(job)
  return job.status == 'Failed' and job.total ~= nil
end

function batches.free_records(job)
  db.write('UNLINK', key.chunks .. job.id)
end
