-- Mends one page of what a clock that was ahead left behind.
--
-- In:  lease (ms)
-- Out: more
-- Twice: finds nothing, or the next page

local clock = require('runtime.clock')

return function(args)
  return {more = clock.rewind(args.lease)}
end
