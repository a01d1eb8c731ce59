-- Reports of damaged data, for `apexq doctor`. They are written at once, so that they survive a
-- script that fails afterwards.

local call = require('runtime.call')
local key = require('runtime.keys')

key.define_records({
  'damage', -- zset: a report as JSON, by when it was made
  'set_aside:', -- <when>:<former key>, of any type: what was damaged
})

local damage = {}

damage.REPAIR = 'Run `apexq doctor --repair`.'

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
  local kept_as = key.set_aside .. call.nonce() .. ':' .. name
  if field then
    redis.call('HSET', kept_as, field, redis.call('HGET', name, field))
    redis.call('HDEL', name, field)
  else
    redis.call('RENAME', name, kept_as)
  end
  local subject = field and ('field %s of the key %s'):format(field, name) or 'key ' .. name
  local report = ('The %s %s, and was moved to %s. '):format(subject, problem, kept_as)
  damage.report(report .. damage.REPAIR, kept_as)
end

-- Forgets one page of the reports up to a time, with what they kept. True if there may be more.
function damage.forget(before)
  local reports = redis.call('ZRANGE', key.damage, 0, before, 'BYSCORE', 'LIMIT', 0, call.PAGE)
  for _, report in ipairs(reports) do
    local kept_as = cjson.decode(report).kept_as
    if kept_as then
      redis.call('UNLINK', kept_as)
    end
    redis.call('ZREM', key.damage, report)
  end
  return #reports == call.PAGE
end

return damage
