-- In:  perhaps id
-- Out: order, that job's or else the next; has_later, if a clock that was ahead left higher ones;
--      now; or a refusal

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local jobs = require('core.jobs')

return function(args)
  local job = args.id and jobs.get(args.id)
  if args.id and not job then
    return {refused = 'unknown', id = args.id}
  end
  local totals = counters.get()
  return {
    order = db.as_text(job and job.order or totals.order + 1),
    now = call.now,
    has_later = (totals.highest_order or 0) > totals.order,
  }
end
