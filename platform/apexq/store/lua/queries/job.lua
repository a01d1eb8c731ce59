-- In:  id; brief, for no more than its status, which stays cheap to poll
-- Out: job, or a refusal

local jobs = require('core.jobs')
local views = require('core.views')

return function(args)
  local job = jobs.get(args.id)
  if not job then
    return {refused = 'unknown', id = args.id}
  end
  return {job = args.brief and {status = views.status(job)} or views.job(job)}
end
