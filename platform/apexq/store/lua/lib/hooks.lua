-- Finalizers and error handlers. Each is a job of its own that costs no quota, so it has the same
-- leases, retries and records as any other. The worker that claimed the job said which exist.

local function create(job, spec, arguments, origin)
  origin.free, origin.depth = true, job.depth
  local id = 'job_' .. redis.sha1hex(job.id .. shared.next_order()):sub(1, 20)
  return jobs.create(id, spec, arguments, origin)
end

function hooks.alert(job, failure)
  if job.from_handler or not (job.policy and job.policy.handlers) then
    return
  end
  for _, handler in ipairs(job.policy.handlers) do
    local origin = jobs.lineage(job)
    origin.from_handler, origin.max_depth = true, nil
    steps.admit(create(job, handler, encode({error = failure}), origin))
  end
end

local function cause_of_ending(job)
  if job.status == 'Aborted' then
    return {
      job_id = job.id, job = job.name, at = now,
      phase = 'abort', type = 'Aborted', message = job.note or 'The job was aborted.',
    }
  elseif not jobs.is_ok(job) then
    local failure = errors.last(job)
    failure.records = nil
    return failure
  end
end

function hooks.finalize(job)
  if not (job.started and job.policy and job.policy.finalizer) then
    return
  end
  local origin = jobs.lineage(job)
  origin.subject, origin.cause = job.id, cause_of_ending(job)
  origin.failures = origin.cause and (job.failures or 0) + 1
  local finalizer, step = create(job, job.policy.finalizer, jobs.fields(job), origin)
  runs.join(finalizer, job.run)
  steps.admit(finalizer, step)
end
