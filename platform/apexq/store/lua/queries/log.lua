-- In:  id, after (how many of its lines the caller has had)
-- Out: total (how many it has made), lines (the later ones that are kept), lost (how many more
--      came while Redis was full); or a refusal

local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')

return function(args)
  local job = jobs.get(args.id)
  if not job then
    return {refused = 'unknown', id = args.id}
  end
  local total = job.log and job.log.lines or 0
  local lines = total > args.after and db.read('LRANGE', key.log .. job.id, args.after - total, -1)
  return {total = total, lines = lines or {}, lost = job.log and job.log.lost or 0}
end
