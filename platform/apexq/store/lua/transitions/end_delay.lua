-- Ends a job's delay, or its wait before a retry.
--
-- In:  id, request (made by the caller)
-- Out: nothing, had_no_effect if there was no delay, or a refusal
-- Twice: the same request does nothing more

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
  local had_delay = delay.end_for(job)
  job.last_request = had_delay and args.request or job.last_request
  return {had_no_effect = not had_delay or nil}
end
