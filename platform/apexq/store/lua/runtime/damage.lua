-- The list of what was found damaged, for `apexq doctor`. It is written at once, so that it
-- survives a script that fails afterwards.

local damage = ...
local call = require('runtime.call')
local key = require('runtime.keys')

---@param kept_as? string the key that now has what was damaged
function damage.report(problem, kept_as)
  if call.may_write then
    call.damage = call.damage or {}
    table.insert(call.damage, problem)
    redis.pcall('ZADD', key.damage, call.now, cjson.encode({problem = problem, kept_as = kept_as}))
  end
end

-- Moves a key, or one field of it, out of the way. Nothing is destroyed.
function damage.set_aside(problem, name, field)
  if not call.may_write then
    return
  end
  local kept_as = key.set_aside .. call.nonce .. ':' .. name
  if field then
    redis.call('HSET', kept_as, field, redis.call('HGET', name, field))
    redis.call('HDEL', name, field)
  else
    redis.call('RENAME', name, kept_as)
  end
  local subject = field and ('field %s of the key %s'):format(field, name) or 'key ' .. name
  damage.report(('The %s %s, and was moved to %s.'):format(subject, problem, kept_as), kept_as)
end

-- Forgets one page of the reports up to a time, with what they kept. True if there may be more.
function damage.forget(before)
  local reports = redis.call('ZRANGE', key.damage, 0, before, 'BYSCORE', 'LIMIT', 0, call.PAGE)
  for _, report in ipairs(reports) do
    redis.call('UNLINK', cjson.decode(report).kept_as or key.nothing)
    redis.call('ZREM', key.damage, report)
  end
  return #reports == call.PAGE
end
