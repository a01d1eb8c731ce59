-- A worker takes the lease on a queued step.
--
-- In:  job_id, step, token, lease (ms), timeout (ms), policy; and if the worker knows the job:
--      its type and queue
-- Out: the claim, or why there is none: stale, paused or rerouted
-- Twice: the same token gets the same claim

local lease = leases.get(args.token)
if lease then
  leases.start_clock(args.token, lease, args.lease)
  return {claim = leases.describe(lease)}
end

local job = jobs.get(args.job_id)
local step = job and job.steps[args.step]
if not step or step.state ~= 'queued' or leases.was_taken_away(args.token) then
  return {skipped = 'stale'}
end
if queues.is_paused(job.queue) then
  return {skipped = 'paused'} -- its message counts as lost, and is pushed again on resume
end

-- A producer that sent only a name could not know the job's kind or queue.
if args.type and not job.started then
  local queue = job.by_ref and args.queue or job.queue
  local is_misplaced = queue ~= job.queue or (args.type == BATCH) ~= (job.type == BATCH)
  job.type, job.by_ref = args.type, nil
  if is_misplaced then
    steps.withdraw(job, step)
    steps.close(job, step)
    if job.type ~= BATCH then
      flex.free_slot(job)
    end
    job.queue, step = queue, steps.open_first(job)
    step.paid = true
    steps.admit(job, step)
    return {skipped = 'rerouted'}
  end
end

lease = {queue = job.queue, timeout = args.timeout, is_guest = job.queue ~= args.queue or nil}
local policy = args.policy
if not args.type then -- this worker will put the step back, while others may be running chunks
  policy = job.policy or policy
end
return {claim = leases.grant(args.token, lease, args.lease, job, step, policy)}
