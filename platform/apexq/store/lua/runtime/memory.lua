-- New work stops at 80% of maxmemory, which leaves room for accepted work to drain.

local memory = ...
local call = require('runtime.call')
local counters = require('runtime.counters')

-- INFO costs more than a whole submit, so a good answer stands for 100 ms or 64 KiB of requests.
function memory.refusal_if_full()
  local totals = counters.get()
  totals.unchecked_bytes = totals.unchecked_bytes + call.bytes
  if totals.unchecked_bytes < 65536 and call.now - totals.memory_checked < 100 then
    return nil
  end
  local info = redis.call('INFO', 'memory')
  local used = info:match('used_memory:(%d+)') + call.bytes
  local max = tonumber(info:match('\nmaxmemory:(%d+)'))
  if max > 0 and used > 0.8 * max then
    return {refused = 'full', used = used, limit = max}
  end
  totals.unchecked_bytes, totals.memory_checked = 0, call.now
end
