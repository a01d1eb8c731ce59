-- Deletes one page of what retention no longer keeps.
--
-- In:  ok_jobs, failed_jobs, triggers (ms to keep each), max_jobs (of each sort); perhaps clock,
--      the caller's own time: nothing goes for its age unless it is old by both clocks
-- Out: more
-- Twice: finds nothing, or the next page

local call = require('runtime.call')
local damage = require('runtime.damage')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local memory = require('features.memory')
local retention = require('core.retention')

return function(args)
  args.now, args.is_tight = math.min(call.now, args.clock or call.now), memory.is_tight()
  local most_ok_jobs = args.is_tight and 0 or args.max_jobs
  return {
    more = hooks.ask('trim', args)
      or retention.trim(key.ended .. 'ok', args.now - args.ok_jobs, most_ok_jobs)
      or retention.trim(key.ended .. 'not-ok', args.now - args.failed_jobs, args.max_jobs)
      or damage.forget(args.now - args.failed_jobs),
  }
end
