-- Runs again what failed in an ended job.
--
-- In:  id, request (made by the caller), failures (how many in a row led to the step that calls)
-- Out: nothing, or a refusal
-- Twice: the same request does nothing

local jobs = require('core.jobs')
local retries = require('core.retries')

return function(args)
  local job = jobs.get(args.id)
  if not job then
    return {refused = 'unknown', id = args.id}
  end
  local is_repeat = job.last_request == args.request
  return not is_repeat and retries.request(job, args.request, args.failures) or {}
end
