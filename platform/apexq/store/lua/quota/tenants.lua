-- Each tenant's use of the quota, for operators: a running total, and by the hour to take it off.

local tenants = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local key = require('runtime.keys')

function tenants.book(tenant, time, executions)
  local totals, hour = counters.get(), math.floor(time / call.HOUR)
  if totals.tenant_hour ~= hour then
    totals.tenant_hour = hour
    db.write('ZADD', key.tenant_hours, (hour + 1) * call.HOUR, hour)
  end
  db.write('ZINCRBY', key.tenant_use, executions, tenant)
  db.write('ZINCRBY', key.tenant_use_in .. hour, executions, tenant)
end

-- Takes off one page of an hour that is a day old. True if there may be more.
function tenants.expire()
  local hour = db.first(key.tenant_hours, '-inf', call.now - call.DAY)
  if not hour then
    return false
  end
  local page = db.read('ZRANGE', key.tenant_use_in .. hour, 0, call.PAGE - 1, 'WITHSCORES')
  for tenant, executions in pairs(db.as_table(page)) do
    db.write('ZINCRBY', key.tenant_use, -executions, tenant)
    db.write('ZREM', key.tenant_use_in .. hour, tenant)
  end
  db.write('ZREMRANGEBYSCORE', key.tenant_use, '-inf', 0)
  if not page[1] then
    db.write('ZREM', key.tenant_hours, hour)
    counters.get().tenant_hour = nil
  end
  return true
end

-- The ten members of a zset that have the highest scores, each followed by its score.
function tenants.largest(zset)
  return db.read('ZRANGE', zset, '+inf', '(0', 'BYSCORE', 'REV', 'LIMIT', 0, 10, 'WITHSCORES')
end
