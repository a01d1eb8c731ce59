-- What a beat needs to know about the receipts of one database.
--
-- In:  database, for some of its steps in doubt; or among, a list of receipts
-- Out: receipts: those of the steps in doubt; or those of the list that a step still needs

local receipts = require('features.receipts')

return function(args)
  return {receipts = args.among and receipts.needed(args.among) or receipts.in_doubt(args.database)}
end
