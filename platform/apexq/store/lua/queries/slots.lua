-- Out: jobs, one page of the batches that hold a slot

local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local views = require('core.views')

return function()
  local page = {}
  for _, id in ipairs(db.read('SRANDMEMBER', key.slot_holders, 50)) do
    local job = jobs.get(id)
    page[#page + 1] = job and views.job(job)
  end
  return {jobs = page}
end
