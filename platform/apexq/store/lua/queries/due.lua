-- Up to ten pages of the triggers that are due, earliest first, as they are stored.
--
-- Out: now, and due: the id, record and timing of each

local due = {}
for i, id in ipairs(call('ZRANGE', key.due, '-inf', now, 'BYSCORE', 'LIMIT', 0, 10 * PAGE)) do
  local stored = call('HMGET', key.trigger .. id, 'record', 'timing')
  due[i] = {id, stored[1] or '', stored[2] or ''}
end
return {now = now, due = due}
