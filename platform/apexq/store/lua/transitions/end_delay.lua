-- Ends a job's delay, or its wait before a retry.
--
-- In:  id, request (made by the caller)
-- Out: nothing, or a refusal
-- Twice: the same request does nothing

local delay = require('features.delay')
local jobs = require('core.jobs')

return function(args)
  local job = jobs.get(args.id)
  if not job then
    return {refused = 'unknown', id = args.id}
  elseif job.last_request == args.request then
    return {}
  elseif job.ended then
    return {refused = 'has_ended', id = args.id, status = job.status}
  end
  job.last_request = args.request
  delay.end_for(job)
  return {}
end
