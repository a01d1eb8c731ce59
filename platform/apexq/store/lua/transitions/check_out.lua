-- A beat or worker that is stopping says so. A beat gives up the lock, and wakes the others.
--
-- In:  id
-- Twice: the same

local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('core.processes')

return function(args)
  db.put(nil, key.beats, args.id)
  db.put(nil, key.workers, args.id)
  if processes.lock_holder() == args.id then
    processes.lock().ends = 0
    db.write('PUBLISH', key.alarm, 'lock')
  end
  return {}
end
