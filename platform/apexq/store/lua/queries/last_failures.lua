-- The errors after which a job's open steps are retried. Of a batch's chunks, only the first few.
--
-- In:  id
-- Out: failures

local jobs = require('core.jobs')
local steps = require('core.steps')

local MOST = 20

return function(args)
  local job, found = jobs.get(args.id), {}
  for _, step in ipairs(job and not job.ended and steps.of(job) or {}) do
    local failure = #found < MOST and step.failure
    if failure then
      failure.job_id, failure.job, failure.chunk = job.id, job.name, step.chunk
      failure.phase = step.chunk and 'execute' or step.kind
      found[#found + 1] = failure
    end
  end
  return {failures = found}
end
