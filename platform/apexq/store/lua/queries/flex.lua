-- One page of the flex queue, from the front.
--
-- In:  offset
-- Out: jobs, and the offset of the next page if there is one

local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local views = require('core.views')

return function(args)
  local ids, page = db.read('ZRANGE', key.flex, args.offset, args.offset + 49), {}
  for _, id in ipairs(ids) do
    local job = jobs.get(id)
    page[#page + 1] = job and views.job(job)
  end
  return {jobs = page, offset = ids[50] and args.offset + 50}
end
