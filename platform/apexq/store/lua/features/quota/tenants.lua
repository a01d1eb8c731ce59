-- Each tenant's use of the quota, for operators. It is counted by the hour.

local call = require('runtime.call')
local clock = require('core.clock')
local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local rebuild = require('core.rebuild')

key.define_records({'tenant_charges:'}) -- <hour since the epoch> hash: tenant -> its executions
key.define_indexes({
  'tenant_use', -- zset: tenant by its executions in the last day
  'tenant_hours', -- zset: hour by when it ends
})

---@class Counters
---@field tenant_hour? integer the hour of the latest charge

local tenants = {}

local function note_hour(hour)
  db.write('ZADD', key.tenant_hours, (hour + 1) * call.HOUR, hour)
end

function tenants.charge(tenant)
  local hour, totals = math.floor(call.now / call.HOUR), counters.get()
  if totals.tenant_hour ~= hour then
    totals.tenant_hour = hour
    note_hour(hour)
  end
  db.add_score(key.tenant_use, tenant, 1)
  db.add(key.tenant_charges .. db.as_text(hour), tenant, 1)
end

-- Takes off one page of an hour that is a day old.
hooks.on('trim', function()
  local hour = db.first(key.tenant_hours, '-inf', call.now - call.DAY)
  if hour then
    local page = db.read('HRANDFIELD', key.tenant_charges .. hour, call.PAGE, 'WITHVALUES')
    for tenant, executions in pairs(db.as_table(page)) do
      db.add_score(key.tenant_use, tenant, -executions)
      db.write('HDEL', key.tenant_charges .. hour, tenant)
    end
    if not page[1] then
      db.write('ZREM', key.tenant_hours, hour)
    end
    return true
  end
end)

hooks.on('rewind', function()
  return clock.bring_back(key.tenant_hours)
end)

-- HSCAN repeats no field here, because nothing changes the hash during a rebuild.
rebuild.index_with('tenant_charges', function(hour, cursor)
  local page, next_cursor = db.scan('HSCAN', key.tenant_charges .. hour, cursor)
  for tenant, executions in pairs(page) do
    db.add_score(key.tenant_use, tenant, tonumber(executions))
  end
  note_hour(tonumber(hour))
  return next_cursor
end)

return tenants
