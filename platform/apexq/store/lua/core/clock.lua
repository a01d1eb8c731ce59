-- Notices when Redis was out of reach, and when its clock was set back.
--
-- After a step back, whatever was stamped with the later time would wait for that time to come
-- round again. The beat's duty `Rewinding` then repairs the store, through the `rewind` hook. A
-- step forward needs nothing, because it looks like an outage.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local endings = require('core.endings')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local state = require('runtime.state')

key.define_records({'pulse'}) -- Pulse

---@class Pulse
---@field at integer when a beat or a worker last reached Redis
---@field steady_since integer
local SHAPE = {at = 'number', steady_since = 'number'}

local clock = {}

local function notice_step_back(last_seen)
  local totals = counters.get()
  if last_seen > call.now + 2000 or totals.order / 1000 > call.now + call.MINUTE then
    counters.reach('highest_order', totals.order)
    totals.order, state.change().rewinding = call.now * 1000, '0'
    hooks.run('clock_set_back')
  end
end

-- Each beat and worker reports several times per lease. A gap in all their reports means that Redis
-- was out of reach, so that nobody could renew a lease. Returns how long there has been no gap.
function clock.note_report(lease)
  local pulse = db.record(SHAPE, key.pulse)
  local last_seen = pulse and pulse.at or 0
  notice_step_back(last_seen)
  if math.floor(last_seen / call.MINUTE) ~= math.floor(call.now / call.MINUTE) then
    hooks.run('minute')
  end
  if not pulse or math.abs(call.now - last_seen) > lease / 3 then
    pulse = db.put({steady_since = call.now}, key.pulse)
  end
  pulse.at = call.now
  return call.now - pulse.steady_since
end

-- Lowers one page of a zset's times to `latest`, or to now. True if there may be more.
function clock.bring_back(zset, latest)
  local members = db.page_above(zset, latest or call.now)
  for _, member in ipairs(members) do
    db.write('ZADD', zset, latest or call.now, member)
  end
  return #members == call.PAGE
end

hooks.on('rewind', function(lease)
  local has_more = clock.bring_back(key.expiries, call.now + lease) or endings.move_those_ahead()
  for _, zset in ipairs({
    key.ended .. 'ok', key.ended .. 'not-ok', key.ended .. 'triggers',
    key.lost, key.published, key.damage,
  }) do
    has_more = has_more or clock.bring_back(zset)
  end
  return has_more
end)

return clock
