-- How full Redis is. The marks are in percent of maxmemory, and the state has the last one passed.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')

key.define_records({'memory'}) -- Measurement

---@class Measurement
---@field used integer bytes, when Redis was last asked
---@field max integer 0 if there is no limit
---@field at integer
---@field added integer an estimate of the bytes written since
local SHAPE = {used = 'number', max = 'number', at = 'number', added = 'number'}

local pressure = {}

pressure.TIGHT = 70 -- records that are not needed any more are deleted early
pressure.FULL = 80 -- producers are refused, and work that makes more work waits
pressure.FULL_FOR_RUNS = 90 -- such work waits even if a schedule started it
pressure.BRIMMING = 95 -- fires wait
pressure.BYTES_PER_JOB = 480

local ROUNDING = 1.25 -- Redis's allocator rounds a size up by as much as a quarter

local MARKS = {pressure.BRIMMING, pressure.FULL_FOR_RUNS, pressure.FULL, pressure.TIGHT}

function pressure.mark()
  return call.state.pressure or 0
end

-- The mark at which this job may add no more to Redis.
function pressure.ceiling(job)
  return job.run and pressure.FULL_FOR_RUNS or pressure.FULL
end

---@return Measurement
function pressure.last()
  return db.record(SHAPE, key.memory) or db.put({used = 0, max = 0, at = 0, added = 0}, key.memory)
end

-- The bytes in use and the limit, from the text of INFO memory. Some services leave out maxmemory.
local function read(info)
  local not_counted = info:match('mem_not_counted_for_evict:(%d+)') or 0
  local max = call.state.limits.redis_bytes or info:match('\nmaxmemory:(%d+)')
  return (info:match('used_memory:(%d+)') or 0) - not_counted, tonumber(max) or 0
end

-- Some services let no script ask.
local function ask_redis()
  local info = redis.pcall('INFO', 'memory')
  return type(info) == 'string' and info
end

function pressure.note(info)
  local last = pressure.last()
  last.used, last.max = read(info)
  last.at, last.added = call.now, call.memo.unwritten_bytes or 0
end

-- For a closed store, whose own measurement may be in an older format.
function pressure.would_be_full(bytes)
  local used, max = read(ask_redis() or '')
  return max > 0 and used + bytes > max * pressure.FULL / 100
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

-- Counts `bytes` that the script is about to write. Returns the bytes then in use, and the limit.
-- INFO costs more than a whole submit, so its answer stands for 100 ms or 64 KiB of writes. It
-- also stands for the rest of the script that asked, whose records are written only at its end.
function pressure.measure(bytes, must_be_fresh)
  local last, allocated = pressure.last(), math.ceil(bytes * ROUNDING)
  call.memo.unwritten_bytes = (call.memo.unwritten_bytes or 0) + allocated
  last.added = last.added + allocated
  local is_stale = math.abs(call.now - last.at) >= 100 or last.added >= 65536
  if must_be_fresh or is_stale and not call.memo.has_asked_for_memory then
    call.memo.has_asked_for_memory = true
    local info = ask_redis()
    if info then
      pressure.note(info)
    else -- the caller is to ask instead, and the last answer stands
      call.memo.wants_memory = last.at ~= call.now or nil
    end
  end
  note_mark(last.used + last.added, last.max)
  return last.used + last.added, last.max
end

-- The bytes that are left below a mark.
function pressure.room_below(mark)
  local used, max = pressure.measure(0)
  return max > 0 and max * mark / 100 - used or math.huge
end

-- A refusal, if writing so many bytes would take Redis past a mark.
function pressure.refusal(bytes, mark)
  local used, max = pressure.measure(bytes)
  if pressure.mark() >= mark then
    return {refused = 'full', used = used, limit = max}
  end
end

return pressure
