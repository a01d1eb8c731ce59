-- A beat runs one page of the timers that are due, and then lets each feature move on what waits
-- for no fixed time.
--
-- In:  everything, from the test kit: also end the delays that are not due yet
-- Out: more
-- Twice: finds nothing, or the next page

local call = require('runtime.call')
local deferred = require('runtime.deferred')
local delay = require('features.delay')
local hooks = require('core.hooks')
local pressure = require('runtime.pressure')
local timers = require('core.timers')

return function(args)
  pressure.measure(0, true)
  local has_more = timers.run() or args.everything and delay.end_all()
  deferred.run()
  return {more = has_more or call.work_left <= 0 or hooks.ask('tick') or false}
end
