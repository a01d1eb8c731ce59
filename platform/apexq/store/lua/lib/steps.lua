-- Steps. Each open step lives in its job's record, under its name: execute, start, a chunk's
-- number, finish or finalize. ('reserve' is never run: it waits for a batch's quota in its place.)
--
-- Its state is delayed, queued or running, or what it is held for: slot, quota, chain or overlap.

function steps.id(job, step)
  return step.name .. ':' .. job.id
end

function steps.get(id)
  local name, job_id = id:match('^(.-):(.*)$')
  local job = jobs.get(job_id)
  return job, job.steps[name]
end

function steps.open(job, name)
  job.steps[name] = {name = name}
  return job.steps[name]
end

function steps.open_first(job)
  return steps.open(job, job.type == BATCH and 'start' or job.subject and 'finalize' or 'execute')
end

-- The one step of a job that is not running chunks.
function steps.only(job)
  return select(2, next(job.steps))
end

function steps.close(job, step)
  job.steps[step.name] = nil
  if job.ended and tonumber(step.name) then
    errors.restore(job, step.name)
  end
end

-- The only way into a queue: a batch takes a slot, the step takes quota, and it is pushed or held.
function steps.admit(job, step)
  if job.type == BATCH and not job.slot then
    flex.join(job, step)
  elseif step.name == 'reserve' and step.cost > shared.limit('daily_executions') then
    batches.fail_as_too_large(job, step)
  elseif not quota.secure(job, step) then
    if step.name == 'start' or step.name == 'reserve' then
      flex.free_slot(job)
    end
  elseif step.name == 'reserve' then
    steps.close(job, step)
    batches.advance(job)
  else
    queues.push(job, step)
  end
end

function steps.admit_at(job, step, due)
  if due <= now then
    return steps.admit(job, step)
  end
  step.state, step.due = 'delayed', due
  call('ZADD', key.delayed, due, steps.id(job, step))
  shared.wake_beat(due)
end

-- Takes a step out of wherever it waits. A message already pushed stays, and will claim nothing.
function steps.withdraw(job, step)
  if step.state == 'delayed' then
    call('ZREM', key.delayed, steps.id(job, step))
  elseif step.state == 'queued' then
    call('ZREM', key.queued .. job.queue, steps.id(job, step))
  elseif step.state == 'quota' then
    call('ZREM', step.cost and key.reserving or key.held, steps.id(job, step))
  elseif step.state == 'slot' then
    call('LREM', key.flex, 1, job.id)
  elseif step.state == 'overlap' then
    call('LREM', key.requested .. job.requested_of, 1, job.id)
  end
  step.state, step.due = nil, nil
end

-- Doubles with each try, and varies by a quarter either way so that retries do not come in waves.
function steps.backoff(job, step, first, tries, longest)
  local seed = redis.sha1hex(steps.id(job, step) .. tries)
  local jitter = 0.75 + tonumber(seed:sub(1, 4), 16) / 0x20000
  return math.floor(math.min(first * 2 ^ math.min(tries - 1, 40), longest) * jitter)
end

function steps.try_again(job, step, delay)
  step.paid = nil
  steps.admit_at(job, step, now + delay)
end

function steps.succeed(job, step)
  steps.close(job, step)
  if step.name == 'start' then
    batches.reserve(job, job.total)
  elseif tonumber(step.name) then
    batches.chunk_done(job)
  else
    jobs.finish(job, 'Completed', job.errors and errors.summary(errors.first(job)))
  end
end

function steps.fail(job, step, failure)
  steps.close(job, step)
  errors.record(job, step.name, failure)
  if tonumber(step.name) then
    batches.chunk_done(job)
  else
    jobs.finish(job, 'Failed', errors.summary(failure))
  end
end

function steps.retry_or_fail(job, step, failure)
  local policy = job.policy or {}
  step.retried = (step.retried or 0) + 1
  if step.retried > (policy.retries or 0) then
    return steps.fail(job, step, failure)
  end
  job.note = 'Retrying after ' .. errors.summary(failure)
  local longest = math.max(policy.backoff, HOUR)
  steps.try_again(job, step, steps.backoff(job, step, policy.backoff, step.retried, longest))
end
