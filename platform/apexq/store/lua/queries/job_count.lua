-- In:  filter and range (see search.lua)
-- Out: count; and if that is of one page only: rest, the order below which to go on

local search = require('core.search')

return function(args)
  local count, rest = search.count(args.filter, args.range)
  return {count = count, rest = rest}
end
