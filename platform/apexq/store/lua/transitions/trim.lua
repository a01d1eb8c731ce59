-- Deletes one page of what retention no longer keeps.
--
-- In:  ok_jobs, failed_jobs, triggers (ms to keep each), max_jobs (of each sort); perhaps clock,
--      the caller's own time: nothing goes for its age unless it is old by both clocks
-- Out: more; and cut, if records are going before their time because memory is tight
-- Twice: finds nothing, or the next page

local call = require('runtime.call')
local counters = require('core.counters')
local damage = require('runtime.damage')
local db = require('runtime.db')
local endings = require('core.endings')
local hooks = require('core.hooks')
local memory = require('features.memory')
local retention = require('core.retention')

---@class Counters
---@field history_cut? integer when records last went before their time, to free memory

-- True if the lack of memory is about to take an ok job whose retention has not ended.
local function is_cutting_history(args)
  return args.is_tight
    and db.first(endings.zset('ok'), args.now - args.ok_jobs + 1, call.now - call.HOUR) ~= nil
end

return function(args)
  args.now, args.is_tight = math.min(call.now, args.clock or call.now), memory.is_tight()
  local most_ok_jobs, is_cutting = args.is_tight and 0 or args.max_jobs, is_cutting_history(args)
  if is_cutting then
    counters.get().history_cut = call.now
  end
  return {
    more = hooks.ask('trim', args)
      or retention.trim('ok', args.now - args.ok_jobs, most_ok_jobs)
      or retention.trim('not-ok', args.now - args.failed_jobs, args.max_jobs)
      or damage.forget(args.now - args.failed_jobs),
    cut = is_cutting or nil,
  }
end
