-- Sets of fire times, which a backfill needs. Each trigger name has two: 'ok', the times whose run
-- was ok, and 'backfilled', those that a backfill has taken on.
--
-- A set is kept as spans of evenly spaced times. A schedule that keeps working needs few spans, so
-- the set reaches back much further than the history of its runs.

local db = require('runtime.db')
local key = require('runtime.keys')

---@class OkTimes
---@field spans integer[][] each has a first time, a last and, if those differ, the gap
---@field since? integer earlier times may have been forgotten
local SHAPE = {spans = 'table'}

local ok_times = {}

local FIRST, LAST, GAP = 1, 2, 3
local MOST_SPANS = 500

---@return OkTimes
function ok_times.of(name, field)
  return db.record(SHAPE, key.runs .. name, field or 'ok') or {spans = {}}
end

function ok_times.has(known, time)
  for _, span in ipairs(known.spans) do
    if span[FIRST] <= time and time <= span[LAST] and (time - span[FIRST]) % (span[GAP] or 1) == 0
    then
      return true
    end
  end
  return false
end

local function forget_the_oldest(known)
  table.sort(known.spans, function(a, b) return a[LAST] < b[LAST] end)
  known.since = math.max(known.since or 0, table.remove(known.spans, 1)[LAST] + 1)
end

local function span_to_extend(spans, time)
  for i = #spans, 1, -1 do
    local first, last, gap = unpack(spans[i])
    if gap and (time == last + gap or time == first - gap) then
      return spans[i]
    end
  end
  local latest = spans[#spans]
  return latest and not latest[GAP] and latest or nil
end

function ok_times.add(known, time)
  if ok_times.has(known, time) then
    return
  end
  local span = span_to_extend(known.spans, time)
  if span then
    span[GAP] = span[GAP] or math.abs(time - span[FIRST])
    span[FIRST], span[LAST] = math.min(span[FIRST], time), math.max(span[LAST], time)
  else
    if #known.spans == MOST_SPANS then
      forget_the_oldest(known)
    end
    table.insert(known.spans, {time, time})
  end
end

function ok_times.note(name, time, field)
  ok_times.add(db.put(ok_times.of(name, field), key.runs .. name, field or 'ok'), time)
end

return ok_times
