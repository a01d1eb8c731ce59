-- A worker records the outcome of its step, with all that follows from it.
--
-- In:  token, serial, and one outcome:
--        success   calls, counts, and perhaps result, fields, or a start's chunks and concurrency
--        error     error, and final if no retry may follow
--        later     delay: the job raised Retry
--        unfit     error: this worker cannot run the job, though another may
--      burst, with lease (ms): after a success, also claim the queue's next step if it is a
--        chunk of the same 'batch', or if it is of a job with the same 'name'
-- Out: lost, if recovery took the lease and nothing was recorded; or the burst's next claim
-- Twice: the lease is gone, or points at the burst's next step, which is then returned again

local UNFIT_PATIENCE = 15 * MINUTE

local lease = leases.get(args.token)
if not lease then
  return {lost = leases.was_taken_away(args.token) or nil}
elseif lease.serial ~= args.serial then
  leases.start_clock(args.token, lease, args.lease)
  return {claim = leases.describe(lease)}
end

local job, step = steps.get(lease.step)
local queue, policy = job.queue, job.policy
local outcomes = {}

function outcomes.success()
  calls.honour(args.calls, job, step)
  for name, amount in pairs(args.counts) do
    call('HINCRBY', key.counts .. job.id, name, amount)
    job.has_counts = true
  end
  if args.result then
    call('HSET', key.job .. job.id, 'result', args.result)
  end
  if args.fields then
    call('HSET', key.job .. job.id, 'fields', args.fields)
  end
  if step.name == 'start' then
    job.total, job.processed, job.opened, job.concurrency = args.chunks, 0, 0, args.concurrency
  elseif tonumber(step.name) then
    batches.free_chunk(job, step.name)
  end
  if not leases.close_if_aborted(job, step) then -- it may just have aborted itself
    job.note = nil
    steps.succeed(job, step)
  end
end

function outcomes.error()
  (args.final and steps.fail or steps.retry_or_fail)(job, step, args.error)
end

function outcomes.later()
  steps.try_again(job, step, args.delay)
end

-- As if it had never been claimed.
function outcomes.unfit()
  step.attempt, job.attempts = step.attempt - 1, job.attempts - 1
  if job.attempts == 0 then
    job.started = nil
    jobs.take_unique_key(job)
  end
  step.unfit_since, step.put_back = step.unfit_since or now, (step.put_back or 0) + 1
  if now - step.unfit_since >= UNFIT_PATIENCE then
    return steps.fail(job, step, args.error)
  end
  job.note = 'Waiting for a worker that can run it. ' .. args.error.message
  steps.admit_at(job, step, now + steps.backoff(job, step, 250, step.put_back, 10000))
end

-- A burst keeps one timeout, so it never leads into or out of a start, which has its own.
local function claim_next()
  local name, job_id, step_name = queues.peek(queue)
  local is_alike = args.burst == 'name' and name == job.name
    or job_id == job.id and tonumber(step_name)
  if not is_alike or step_name == 'start' or queues.is_paused(queue) then
    return nil
  end
  local next_job = jobs.get(job_id)
  local next_step = next_job and next_job.steps[step_name]
  local needs_rerouting = next_job
    and (next_job.type ~= job.type or next_job.by_ref and lease.is_guest)
  if next_step and next_step.state == 'queued' and not needs_rerouting then
    queues.pop(queue)
    return leases.grant(args.token, lease, args.lease, next_job, next_step, policy)
  end
end

if step.name == 'start' and args.outcome ~= 'success' then
  batches.free_records(job)
end
if args.outcome ~= 'unfit' then
  step.unfit_since, step.put_back = nil, nil
end
if not leases.close_if_aborted(job, step) then
  outcomes[args.outcome]()
end
local may_burst = args.burst and args.outcome == 'success' and step.name ~= 'start'
local claim = may_burst and claim_next() or nil
if not claim then
  leases.drop(args.token)
end
return {claim = claim}
