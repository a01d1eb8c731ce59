-- A beat or worker that is stopping says so. A beat gives up the lock, and wakes the others.
--
-- In:  id
-- Twice: the same

call('HDEL', key.beats, args.id)
call('HDEL', key.workers, args.id)
if state.lock_holder == args.id then
  state.lock_holder, state.lock_until = nil, 0
  call('PUBLISH', key.wake, 'lock')
end
return {}
