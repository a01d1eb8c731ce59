-- A batch between its start and its finish. Only `concurrency` chunks are open at a time.

function batches.reserve(job, chunks)
  local step = steps.open(job, 'reserve')
  step.cost = chunks + 1 -- and one for finish
  steps.admit(job, step)
end

function batches.fail_as_too_large(job, step)
  local message = 'The batch needs %d more executions, and limits.daily_executions is %d. '
    .. 'Use a larger scope, or raise the limit and retry the job.'
  if job.opened == 0 then
    job.total = nil -- its records are freed, so a retry must start over
  end
  steps.close(job, step)
  steps.fail(job, {name = 'start'}, {
    type = 'LimitExceeded',
    message = message:format(step.cost, shared.limit('daily_executions')),
  })
end

local function next_chunk(job)
  if job.opened < job.total then
    job.opened = job.opened + 1
    return job.opened
  end
  return errors.next_chunk_to_rerun(job)
end

local function open_step(job, name)
  local step = steps.open(job, name)
  quota.pay_from_reservation(job, step)
  steps.admit(job, step)
end

function batches.advance(job)
  local open = 0
  for _ in pairs(job.steps) do
    open = open + 1
  end
  while open < job.concurrency do
    local chunk = next_chunk(job)
    if not chunk then
      break
    end
    open_step(job, tostring(chunk))
    open = open + 1
  end
  if open == 0 then
    open_step(job, 'finish')
  end
end

function batches.chunk_done(job)
  job.processed = job.processed + 1
  batches.advance(job)
end

function batches.free_chunk(job, chunk)
  call('HDEL', key.chunks .. job.id, chunk, 'error:' .. chunk)
end

function batches.free_records(job)
  if job.type == BATCH then
    call('UNLINK', key.chunks .. job.id)
  end
end

function batches.rerun_failed_chunks(job)
  errors.mark_for_rerun(job)
  batches.reserve(job, errors.failed_steps(job))
end
