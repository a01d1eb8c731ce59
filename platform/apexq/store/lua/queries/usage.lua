-- What is used of each limit.
--
-- Out: now, limits, the four figures, and what finds the quota's use by job

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('features.quota.ledger')

return function()
  local totals = ledger.totals()
  return {
    now = call.now,
    limits = call.state.limits,
    daily_executions = totals.charged or 0,
    scheduled_jobs = totals.scheduled_jobs or 0,
    active_batches = db.read('SCARD', key.slot_holders),
    holding_batches = db.read('ZCARD', key.flex),
    oldest_charge = totals.oldest_bucket and totals.oldest_bucket * call.MINUTE,
    by_tenant = db.top_ten(key.tenant_use),
  }
end
