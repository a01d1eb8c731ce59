-- In:  id; brief, for no more than its status, which stays cheap to poll
-- Out: job, or a refusal

local jobs = require('jobs.jobs')
local views = require('jobs.views')

return function(args)
  local job = jobs.get(args.id)
  if not job then
    return {refused = 'unknown', id = args.id}
  end
  return {job = args.brief and {status = job.status} or views.job(job)}
end
