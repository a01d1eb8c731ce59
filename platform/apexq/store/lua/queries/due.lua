-- One page of the triggers that are due by a time, earliest first.
--
-- In:  from and to (times), offset, count
-- Out: due: the id, fire time, record and timing of each, and a Celery task's arguments

local db = require('runtime.db')
local key = require('runtime.keys')
local triggers = require('features.schedules.triggers')

return function(args)
  local found = db.read(
    'ZRANGE', key.due, args.from, args.to, 'BYSCORE', 'LIMIT', args.offset, args.count, 'WITHSCORES'
  )
  local due = {}
  for i = 1, #found, 2 do
    local id, time = found[i], tonumber(found[i + 1])
    local timing = db.text(key.trigger .. id, 'timing') or ''
    local trigger = triggers.get(id) or {revision = 0}
    table.insert(due, {id, time, trigger, timing, trigger.celery and triggers.arguments(trigger)})
  end
  return {due = due}
end
