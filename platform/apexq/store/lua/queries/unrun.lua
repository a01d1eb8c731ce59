-- The times that a backfill would run.
--
-- In:  name (a trigger's), times (oldest first)
-- Out: times, or a refusal

local history = require('features.schedules.history')

return function(args)
  local is_settled, refusal = history.settled_from(args.name, args.times[1])
  local unrun = {}
  for _, time in ipairs(args.times) do
    unrun[#unrun + 1] = not is_settled(time) and time or nil
  end
  return refusal or {times = unrun}
end
