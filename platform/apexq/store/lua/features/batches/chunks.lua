-- The wait 'chunks'. A batch's `finish` is opened as soon as its `start` has succeeded. It then
-- waits here, and keeps `concurrency` chunks open as steps. So batches take turns chunk by chunk,
-- and an abort has only those few steps to close.

local before_finish = require('features.batches.before_finish')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local errors = require('core.errors')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local records = require('features.batches.records')
local salvage = require('core.salvage')
local steps = require('core.steps')
local waits = require('core.waits')

key.define_indexes({'under_way'}) -- zset: by order, the open batches whose start has succeeded

---@class Job
---@field scope? integer
---@field concurrency? integer
---@field opened? integer the chunks up to this number have become steps
---@field processed? integer how many chunks have ended at least once
---@field unfinished? integer[] the chunks that were open when it failed or was aborted
---@field rerun? {after: integer, upto: integer, left: integer} the errors whose chunks run again

---@class Step
---@field error? integer for a chunk that runs again: the number of its error, which has its records

local function failed_chunks(job)
  return job.total and (job.errors or 0) - #(job.conflicts or {}) or 0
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

-- The number of the next chunk to open and, if it has failed before, that of its error.
local function next_chunk(job)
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

local function fail_as_damaged(job)
  salvage.fail(job, 'The records of its failed chunks are missing.')
end

local function open_more_chunks(job)
  local room = job.concurrency
  for _, open in pairs(job.chunks or {}) do
    room = room - open
  end
  for _ = 1, room do
    local number, error_number = next_chunk(job)
    if not number then
      break
    end
    local chunk = steps.open(job, 'chunk', number)
    chunk.error = error_number
    steps.admit(job, chunk)
  end
  if not job.chunks then
    deferred.add(fail_as_damaged, job)
  end
end

local function has_chunks_to_run(job)
  return job.processed < job.total or job.rerun
end

waits.define('chunks', {
  only_with = 'total',
  holds = function(job, step)
    if step.kind == 'finish' and has_chunks_to_run(job) then
      open_more_chunks(job)
      return true
    end
  end,
})

local function open_finish(job)
  local failed = failed_chunks(job)
  job.rerun = failed > 0 and {after = 0, upto = job.last_error, left = failed} or nil
  table.sort(job.unfinished or {})
  db.write('ZADD', key.under_way, job.order, job.id)
  steps.admit(job, steps.open(job, 'finish'))
end

local function end_chunk(job, step)
  if step.error then
    errors.remove(job, step.error)
    errors.add_to_count(job, -1)
    if job.rerun then -- or the batch has ended
      job.rerun.left = job.rerun.left - 1
      job.rerun = job.rerun.left > 0 and job.rerun or nil
    end
  else
    job.processed = job.processed + 1
    records.free_chunk(job, step)
  end
end

-- A batch has a slot whenever one of its steps runs, and no other job has one.
hooks.on_with('slot', 'describe', function(job, step, claim)
  if step.chunk then
    claim.records = records.of_chunk(job, step)
    if job.concurrency > 1 then
      claim.concurrency = job.concurrency
    end
  elseif step.kind == 'start' then
    claim.scope, claim.concurrency = job.scope, job.concurrency
  end
end)

hooks.on_with('errors', 'started', function(job, step)
  if step.kind == 'finish' and failed_chunks(job) > 0 then
    before_finish.keep(job)
  end
end)

hooks.on_with('slot', 'succeeded', function(job, step, outcome)
  if step.chunk then
    if outcome.handed_on then
      records.keep_result(job, step, outcome.handed_on)
    end
    end_chunk(job, step)
  elseif step.kind == 'start' then
    job.total, job.concurrency = outcome.chunks, outcome.concurrency
    job.processed, job.opened = 0, 0
  end
end)

-- A chunk that has failed for good does not stop the others.
hooks.on_with('total', 'goes_on', function(job, step, failure)
  if step.chunk then
    if failure then
      failure.chunk, failure.records = step.chunk, records.of_chunk(job, step)
      errors.add_to_count(job, 1)
      errors.record(job, step.kind, failure)
      end_chunk(job, step)
    end
    if has_chunks_to_run(job) then
      open_more_chunks(job)
    else
      steps.admit(job, job.step)
    end
    return true
  elseif step.kind == 'start' and not failure then
    open_finish(job)
    return true
  end
end)

-- A chunk that has failed before needs no note, since a retry finds it by its error.
hooks.on('abandoned', function(job, step)
  if step.chunk and not step.error then
    job.unfinished = job.unfinished or {}
    table.insert(job.unfinished, step.chunk)
  end
end)

hooks.on_with('total', 'ended', function(job)
  job.rerun = nil
  db.write('ZREM', key.under_way, job.id)
end)

hooks.on_with('total', 'reindex', function(job)
  if not job.ended then
    db.write('ZADD', key.under_way, job.order, job.id)
  end
end)

hooks.on('recall', function(job)
  db.write('ZREM', key.under_way, job.id)
end)

local function chunks_left(job)
  return job.total - job.processed + (job.rerun and job.rerun.left or 0)
end

hooks.on('unopened', function(add)
  for _, id in ipairs(db.page_up_to(key.under_way, '+inf', 1000)) do
    local job = jobs.get(id)
    if job and job.total then
      local open = job.chunks or {}
      add(job, chunks_left(job) - (open.ready or 0) - (open.running or 0) - (open.delay or 0))
    end
  end
end)

-- A batch that has given up its slot counts too, or older work could keep it from ever going on.
hooks.on('still_needed', function(enough)
  local needed = 0
  for _, id in ipairs(db.page_up_to(key.under_way, '+inf')) do
    local job = needed < enough and jobs.get(id)
    if job and job.step then
      local running = job.chunks and job.chunks.running or job.step.charged and 1 or 0
      needed = needed + chunks_left(job) + 1 - running
    end
  end
  return needed
end)

hooks.on('retried', function(job, had_completed)
  local has_failed_chunks = failed_chunks(job) > 0
  if job.total and (has_failed_chunks or not had_completed) then
    if has_failed_chunks then
      before_finish.restore(job)
    end
    open_finish(job)
    return true
  end
end)

hooks.on('view', function(job, view)
  if job.type == jobs.BATCH and job.rerun then
    view.processed = job.processed - job.rerun.left
  end
end)
