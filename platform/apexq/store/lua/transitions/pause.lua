-- Pauses or resumes a queue, or with '*' all of them. Resuming all also lifts each queue's pause.
--
-- In:  queue, paused
-- Out: nothing, or a refusal to resume one queue while all are paused
-- Twice: the same

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')

return function(args)
  if not args.paused and args.queue ~= '*' and call.state.paused['*'] then
    return {refused = 'all_paused', queue = args.queue}
  end
  local changed = state.change()
  changed.paused[args.queue] = args.paused or nil
  if args.queue == '*' and not args.paused then
    changed.paused = {}
  end
  for _, queue in ipairs(db.read('HKEYS', key.backlog)) do
    call.to_wake[queue] = true
  end
  return {}
end
