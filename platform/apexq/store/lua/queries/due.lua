-- One page of the triggers that are due by a time, earliest first, as they are stored.
--
-- In:  from and to (times), offset, count
-- Out: due: the id, fire time, name, record and timing of each

local found = call(
  'ZRANGE', key.due, args.from, args.to, 'BYSCORE', 'LIMIT', args.offset, args.count, 'WITHSCORES'
)
local due = {}
for i = 1, #found, 2 do
  local id, time = found[i], tonumber(found[i + 1])
  local name, record, timing = unpack(call('HMGET', key.trigger .. id, 'name', 'record', 'timing'))
  table.insert(due, {id, time, name or '', record or '', timing or ''})
end
return {due = due}
