-- One page of jobs. It may be short, or empty, and still have a successor.
--
-- In:  filter and range (see search.lua), count; ids_only
-- Out: found, each a job or its id, with its order; rest, the order from which to go on

local search = require('core.search')
local views = require('core.views')

local MOST_BYTES = 2 ^ 21

return function(args)
  local found, bytes = {}, 0
  local rest = search.page(args.filter, args.range, args.count, function(job, order)
    local view = args.ids_only and job.id or views.job(job)
    found[#found + 1] = {view, order}
    bytes = bytes + (args.ids_only and 0 or #view.args + #(view.result or ''))
    return bytes > MOST_BYTES
  end)
  return {found = found, rest = rest}
end
