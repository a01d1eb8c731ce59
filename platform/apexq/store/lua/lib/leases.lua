-- Leases. One belongs to a Celery task, under a token that is never used again, and points at the
-- task's current step. `serial` counts the steps that it has pointed at in a burst.

local MAX_LOSSES = 3

function leases.get(token)
  local stored = call('HGET', key.leases, token)
  return stored and decode(stored)
end

function leases.save(token, lease)
  call('HSET', key.leases, token, encode(lease))
end

function leases.was_taken_away(token)
  return call('ZSCORE', key.lost, token) ~= false
end

-- Points the lease at a queued step. `policy` says how to treat that job's failure and its end.
function leases.grant(token, lease, duration, job, step, policy)
  steps.withdraw(job, step)
  step.state, step.attempt = 'running', (step.attempt or 0) + 1
  job.policy, job.started, job.attempts = policy, job.started or now, (job.attempts or 0) + 1
  if job.unique_until == 'started' then
    jobs.free_unique_key(job)
  end
  lease.step, lease.serial, lease.overdue = steps.id(job, step), (lease.serial or 0) + 1, nil
  leases.start_clock(token, lease, duration)
  return leases.describe(lease)
end

function leases.start_clock(token, lease, duration)
  lease.deadline = now + lease.timeout
  leases.save(token, lease)
  call('ZADD', key.expiries, now + duration, token)
end

function leases.drop(token)
  call('HDEL', key.leases, token)
  call('ZREM', key.expiries, token)
end

-- All that a worker needs to run the leased step.
function leases.describe(lease)
  local job, step = steps.get(lease.step)
  local subject = job.subject and jobs.peek(job.subject) or job
  return {
    serial = lease.serial,
    timeout = lease.timeout,
    job_id = job.id,
    subject_id = job.subject,
    step = step.name,
    attempt = step.attempt,
    generation = job.generation,
    fields = jobs.fields(job),
    records = tonumber(step.name) and call('HGET', key.chunks .. job.id, step.name),
    counts = subject.has_counts
      and shared.pairs_to_table(call('HGETALL', key.counts .. subject.id)),
    number_of_errors = subject.errors,
    scope = job.scope,
    concurrency = job.concurrency,
    depth = job.depth,
    max_depth = job.max_depth,
    trigger_id = job.trigger,
    scheduled_for = job.scheduled_for,
    zone = job.zone,
    cause = job.cause,
    failures = job.subject and job.failures,
  }
end

-- Closes the step of a job that was aborted while it ran. False if the job is still open.
function leases.close_if_aborted(job, step)
  if job.ended then
    steps.close(job, step)
    jobs.close_if_idle(job)
  end
  return job.ended ~= nil
end

-- Recovery: from here on the token can neither renew nor commit.
function leases.take_away(token)
  local lease = leases.get(token)
  if not lease then
    return nil
  end
  leases.drop(token)
  call('ZADD', key.lost, now, token)

  local job, step = steps.get(lease.step)
  if step.name == 'start' then
    batches.free_records(job)
  end
  if leases.close_if_aborted(job, step) then
    return lease.step
  end
  if lease.overdue then
    local message = 'The step ran past its timeout of %g s and could not be stopped, '
      .. 'so its process was killed.'
    message = message:format(lease.timeout / 1000)
    steps.retry_or_fail(job, step, {type = 'StepTimeout', message = message})
    return lease.step
  end
  step.losses = (step.losses or 0) + 1
  if step.losses < MAX_LOSSES then
    queues.push_again(job, step)
  else
    local message = 'The step lost its worker %d times. '
      .. 'Look for a crash, an exit or a lack of memory in it.'
    steps.fail(job, step, {type = 'WorkerLost', message = message:format(MAX_LOSSES)})
  end
  return lease.step
end
