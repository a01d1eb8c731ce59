-- How much work is waiting, as every page, command and metric shows it. That is the ready steps,
-- the jobs that read as Holding, and the chunks that batches have yet to open. It leaves out what
-- is delayed, and a WaitFor.

local backlog = require('core.backlog')
local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')

local waiting = {}

local function add(totals, name, steps)
  totals[name] = steps > 0 and (totals[name] or 0) + steps or totals[name]
end

local function unopened_by_tenant()
  if not call.memo.unopened then
    call.memo.unopened = {}
    hooks.run('unopened', function(job, steps)
      if job.tenant then
        add(call.memo.unopened, job.tenant, steps)
      end
    end)
  end
  return call.memo.unopened
end

-- By queue, and then by job name.
function waiting.by_queue()
  local queues = {}
  local function add_to(queue, name, steps)
    queues[queue] = queues[queue] or {}
    add(queues[queue], name, steps)
  end
  for _, entry in ipairs(backlog.all()) do
    add_to(entry.line.queue, entry.line.name, entry.steps)
  end
  for field, steps in pairs(db.as_table(db.read('HGETALL', key.held))) do
    local queue, name = field:match('^([^:]*):(.*)')
    add_to(queue, name, tonumber(steps))
  end
  hooks.run('unopened', function(job, steps) add_to(job.queue, job.name, steps) end)
  return queues
end

function waiting.of_tenant(tenant)
  local held = tonumber(db.read('ZSCORE', key.tenant_held, tenant)) or 0
  return backlog.of_tenant(tenant) + held + (unopened_by_tenant()[tenant] or 0)
end

-- The totals of the tenants that lead in any one kind of waiting, from which to pick the ten first.
function waiting.of_leading_tenants()
  local totals = {}
  for _, zset in ipairs({key.tenant_backlog, key.tenant_held}) do
    for _, tenant in ipairs(db.read('ZRANGE', zset, 0, 49, 'REV')) do
      totals[tenant] = waiting.of_tenant(tenant)
    end
  end
  for tenant in pairs(unopened_by_tenant()) do
    totals[tenant] = waiting.of_tenant(tenant)
  end
  return totals
end

return waiting
