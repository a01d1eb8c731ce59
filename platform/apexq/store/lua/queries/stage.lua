-- One page of the jobs of a stage that have the same standing.
--
-- In:  id, standing (by its name), offset, count
-- Out: jobs, without those whose records have expired; total, with them

local jobs = require('core.jobs')
local stages = require('features.chain.stages')
local views = require('core.views')

return function(args)
  local page, total = {}, 0
  for standing, name in pairs(stages.NAMES) do
    if name == args.standing then
      total = stages.count(args.id, standing)
      for _, id in ipairs(stages.members(args.id, standing, args.count, args.offset)) do
        local job = jobs.get(id)
        page[#page + 1] = job and views.job(job)
      end
    end
  end
  return {jobs = page, total = total}
end
