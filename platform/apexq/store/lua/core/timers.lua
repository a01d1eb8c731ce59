-- Timers, which a beat runs. A feature defines a kind of timer, and then sets one for any subject,
-- such as a job's id. Timers are an index: set them in a wait's `enter` or in the `reindex` hook,
-- so that a rebuild sets them again.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('core.processes')

key.define_indexes({'timers:'}) -- <kind> zset: subject by when it is due

local timers = {}

local kinds = {}

---@param on_due fun(subject: string) by then the timer is no longer set
function timers.define(name, on_due)
  local timer = {}

  function timer.key()
    return key.timers .. name
  end

  -- A subject has one timer, so this replaces any other. The time may be math.huge.
  function timer.set(subject, time)
    db.write('ZADD', timer.key(), time < math.huge and time or '+inf', subject)
    processes.wake_beat(time)
  end

  -- The same, but a timer that is due earlier stays as it is.
  function timer.set_no_later(subject, time)
    db.write('ZADD', timer.key(), 'LT', time < math.huge and time or '+inf', subject)
    processes.wake_beat(time)
  end

  function timer.cancel(subject)
    db.write('ZREM', timer.key(), subject)
  end

  function timer.count()
    return db.read('ZCARD', timer.key())
  end

  -- When the next one is due, or math.huge.
  function timer.next_due()
    return select(2, db.first(timer.key(), '-inf', '(+inf')) or math.huge
  end

  -- Runs one page of those that are due. True if there may be more.
  function timer.run()
    local due = db.page_up_to(timer.key(), call.now)
    for _, subject in ipairs(due) do
      timer.cancel(subject)
    end
    for _, subject in ipairs(due) do
      on_due(subject)
    end
    return #due == call.PAGE
  end

  table.insert(kinds, timer)
  return timer
end

-- Runs one page of each kind. True if there may be more.
function timers.run()
  local has_more = false
  for _, timer in ipairs(kinds) do
    has_more = timer.run() or has_more
  end
  return has_more
end

-- When the next timer of any kind is due, if one is set.
function timers.next_due()
  local time = math.huge
  for _, timer in ipairs(kinds) do
    time = math.min(time, timer.next_due())
  end
  return time < math.huge and time or nil
end

return timers
