-- In:  times
-- Out: totals: for each, how many jobs had ended ok, with errors, and aborted

local outcome_totals = require('features.outcome_totals')

return function(args)
  return {totals = outcome_totals.by(args.times)}
end
