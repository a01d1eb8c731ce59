-- Final errors. A failed chunk's records move into its error, and back out when it is rerun.

function errors.summary(failure)
  return failure.type .. ': ' .. failure.message:match('^[^\n]*')
end

function errors.first(job)
  return decode(call('LINDEX', key.errors .. job.id, 0))
end

function errors.last(job)
  return decode(call('LINDEX', key.errors .. job.id, -1))
end

local function count(job, by)
  local total = (job.errors or 0) + by
  job.errors = total > 0 and total or nil
end

-- A failure has a type, a message and perhaps a traceback. One marked `clash` comes from a step
-- that succeeded, so there is nothing to rerun for it.
function errors.record(job, step_name, failure)
  failure.job_id, failure.job, failure.at = job.id, job.name, now
  failure.chunk = tonumber(step_name)
  failure.phase = failure.chunk and 'execute' or step_name
  hooks.alert(job, failure)
  if failure.clash then
    job.clashes = (job.clashes or 0) + 1
  elseif failure.chunk then
    failure.records = call('HGET', key.chunks .. job.id, failure.chunk)
    batches.free_chunk(job, failure.chunk)
  end
  -- A batch counts chunks; that its start or finish failed shows in its status.
  if failure.clash or failure.chunk or job.type ~= BATCH then
    count(job, 1)
  end
  call('RPUSH', key.errors .. job.id, encode(failure))
end

function errors.failed_steps(job)
  return (job.errors or 0) - (job.clashes or 0)
end

function errors.clear(job)
  job.errors, job.clashes = nil, nil
  call('UNLINK', key.errors .. job.id)
end

-- A retry takes the old errors from the left, one chunk at a time, while new ones join the right.
function errors.mark_for_rerun(job)
  job.old_errors = call('LLEN', key.errors .. job.id)
end

function errors.next_chunk_to_rerun(job)
  while (job.old_errors or 0) > 0 do
    job.old_errors = job.old_errors - 1
    local stored = call('LPOP', key.errors .. job.id)
    local failure = decode(stored)
    if failure.clash then
      call('RPUSH', key.errors .. job.id, stored)
    elseif failure.chunk then
      count(job, -1)
      job.processed = job.processed - 1
      call('HSET', key.chunks .. job.id, failure.chunk, failure.records)
      call('HSET', key.chunks .. job.id, 'error:' .. failure.chunk, stored)
      return failure.chunk
    end
  end
end

-- If a chunk's rerun is aborted, its old error stands.
function errors.restore(job, chunk)
  local stored = call('HGET', key.chunks .. job.id, 'error:' .. chunk)
  if stored then
    count(job, 1)
    job.processed = job.processed + 1
    call('LPUSH', key.errors .. job.id, stored)
  end
end
