-- A beat has learned from the database whether the transaction of a step in doubt committed.
--
-- In:  receipt, is_committed
-- Out: job_id, if the step was still in doubt
-- Twice: it no longer is

local receipts = require('features.receipts')

return function(args)
  return {job_id = receipts.resolve(args.receipt, args.is_committed)}
end
