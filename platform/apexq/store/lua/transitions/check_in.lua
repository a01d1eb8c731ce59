-- A beat reports that it is alive, and takes or renews the lock if it can.
--
-- In:  beat (id), about (a Process), lock (ms), lease (ms)
-- Out: now, lock_until, holds_lock; for the holder also
--        must_sync    every live beat has its declarations, and the store has others
--        must_rewind  the clock was set back
--        must_recover a lease has run out
--        next_fire, next_release
--        fraction     how much of the millisecond `now` has passed
-- Twice: the same

local call = require('runtime.call')
local clock = require('core.clock')
local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('core.processes')
local timers = require('core.timers')

-- A silent beat is taken for dead only once Redis has been reachable long enough to hear from it.
local function all_agree(args, steady_for)
  local do_agree = true
  for id, beat in pairs(processes.all(key.beats)) do
    if id ~= args.beat then
      if math.min(processes.silence(beat), steady_for) > beat.silence then
        db.put(nil, key.beats, id)
      elseif beat.digest ~= args.about.digest then
        do_agree = false
      end
    end
  end
  return do_agree
end

return function(args)
  local steady_for = clock.note_report(args.lease)
  processes.report(key.beats, args.beat, args.about)
  if (processes.lock_holder() or args.beat) ~= args.beat then
    return {now = call.now, lock_until = processes.lock().ends, holds_lock = false}
  end

  local lock = db.put({holder = args.beat, since = call.now, ends = call.now + args.lock}, key.lock)
  local declared = call.state.declared
  return {
    now = call.now, lock_until = lock.ends, holds_lock = true,
    must_sync = (all_agree(args, steady_for) or not declared) and declared ~= args.about.digest,
    must_rewind = call.state.rewinding ~= nil,
    must_recover = db.first(key.expiries, '-inf', call.now) ~= nil,
    next_fire = (select(2, db.first(key.due))),
    next_release = timers.next_due(),
    fraction = call.time[2] % 1000 / 1000,
  }
end
