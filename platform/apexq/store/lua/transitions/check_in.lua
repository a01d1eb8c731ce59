-- A beat reports that it is alive, and takes or renews the lock if it can.
--
-- In:  beat (id), about (with the digest of its declarations), lock (ms), lease (ms)
-- Out: now, lock_until, holds_lock; for the holder also
--        must_sync   every live beat has its declarations, and the store has others
--        next_fire, next_release
-- Twice: the same

shared.pulse(args.lease)
args.about.seen = now
call('HSET', key.beats, args.beat, encode(args.about))

if state.lock_holder == args.beat or state.lock_until <= now then
  state.lock_holder, state.lock_until, state.last_tick = args.beat, now + args.lock, now
end
local reply = {now = now, lock_until = state.lock_until, holds_lock = shared.holds_lock(args.beat)}
if not reply.holds_lock then
  return reply
end

-- A silent beat is taken for dead only once Redis has been reachable long enough to hear from it.
local silence, all_agree = 2 * args.lock, true
for id, stored in pairs(shared.pairs_to_table(call('HGETALL', key.beats))) do
  local beat = decode(stored)
  if now - beat.seen > silence and shared.steady_for() > silence then
    call('HDEL', key.beats, id)
  elseif beat.digest ~= args.about.digest then
    all_agree = false
  end
end
reply.must_sync = state.declared ~= args.about.digest and (all_agree or not state.declared)
reply.next_fire = shared.lowest_score(key.due)
local delayed, held = shared.lowest_score(key.delayed), quota.next_expiry_awaited()
reply.next_release = delayed and held and math.min(delayed, held) or delayed or held
return reply
