-- Runs again what failed in an ended job.
--
-- In:  id, request (made by the caller)
-- Out: nothing, or a refusal
-- Twice: the same request does nothing

local job = jobs.get(args.id)
if not job then
  return {refused = 'unknown', id = args.id}
elseif job.retry_request == args.request then
  return {}
elseif job.status ~= 'Failed' and (job.status ~= 'Completed' or errors.failed_steps(job) == 0) then
  return {refused = 'nothing_failed', id = job.id, status = job.status}
end
local twin = job.unique and call('HGET', key.unique, job.unique)
if twin then
  return {refused = 'twin', twin = twin, name = job.name}
end
if job.run and runs.would_overlap(job) then
  return {refused = 'overlap', id = job.id, name = job.run.name}
end

job.retry_request = args.request
jobs.reopen(job)
chains.resume(job)
if job.total then
  batches.rerun_failed_chunks(job)
else
  errors.clear(job)
  call('HDEL', key.job .. job.id, 'fields')
  call('DEL', key.counts .. job.id)
  steps.admit(job, steps.open_first(job))
end
return {}
