-- How full Redis is, in percent of maxmemory. The state has the last mark that it passed.

local pressure = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local state = require('runtime.state')

pressure.TIGHT = 70 -- ok records give way
pressure.FULL = 80 -- producers are refused, and work that makes more work waits
pressure.FULL_FOR_RUNS = 90 -- also if a schedule started it
pressure.BRIMMING = 95 -- fires wait
pressure.BYTES_PER_JOB = 600

local MARKS = {pressure.BRIMMING, pressure.FULL_FOR_RUNS, pressure.FULL, pressure.TIGHT}

function pressure.mark()
  return call.state.pressure or 0
end

function pressure.ceiling(job)
  return job.run and pressure.FULL_FOR_RUNS or pressure.FULL
end

---@param info string the text of INFO memory, in which some services leave out maxmemory
function pressure.note(info)
  local totals = counters.get()
  local not_counted = info:match('mem_not_counted_for_evict:(%d+)') or 0
  local max = call.state.limits.redis_bytes or info:match('\nmaxmemory:(%d+)')
  totals.memory_max = tonumber(max) or 0
  totals.memory_used = (info:match('used_memory:(%d+)') or 0) - not_counted
  totals.memory_checked, totals.unchecked_bytes = call.now, db.memo.unwritten_bytes or 0
end

-- Some services let no script ask. Then the caller is asked to, and the last answer stands.
local function ask_redis(totals)
  local info = redis.pcall('INFO', 'memory')
  if type(info) == 'string' then
    pressure.note(info)
  else
    call.wants_memory = totals.memory_checked ~= call.now
  end
end

local function note_mark(used, max)
  local passed
  if max > 0 and used > max * pressure.TIGHT / 100 then
    for _, mark in ipairs(MARKS) do
      passed = passed or used > max * mark / 100 and mark or nil
    end
  end
  if passed ~= call.state.pressure then
    state.change().pressure = passed
  end
end

-- The bytes in use once so many more are written, and the most that there may be, or 0.
-- INFO costs more than a whole submit, so its answer stands for 100 ms or 64 KiB of writes.
function pressure.measure(bytes, must_be_fresh)
  local totals = counters.get()
  db.memo.unwritten_bytes = (db.memo.unwritten_bytes or 0) + bytes
  totals.unchecked_bytes = totals.unchecked_bytes + bytes
  if must_be_fresh or math.abs(call.now - totals.memory_checked) >= 100
    or totals.unchecked_bytes >= 65536 and totals.memory_max > 0 then
    ask_redis(totals)
  end
  local used = totals.memory_used + totals.unchecked_bytes
  note_mark(used, totals.memory_max)
  return used, totals.memory_max
end

-- The bytes that are left below a mark.
function pressure.room_below(mark)
  local used, max = pressure.measure(0)
  return max > 0 and max * mark / 100 - used or math.huge
end

function pressure.refusal(bytes, mark)
  local used, max = pressure.measure(bytes)
  if pressure.mark() >= mark then
    return {refused = 'full', used = used, limit = max}
  end
end
