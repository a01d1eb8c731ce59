-- The quota charged in one hour.
--
-- In:  hour (its first instant), since (the oldest minute that still counts)
-- Out: by_job

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local ledger = require('features.quota.ledger')

return function(args)
  local by_job = {}
  for bucket = math.max(args.hour, args.since) / call.MINUTE, args.hour / call.MINUTE + 59 do
    for name, executions in pairs(db.as_table(db.read('HGETALL', key.quota .. bucket))) do
      if name ~= ledger.RUNS and executions ~= '0' then
        by_job[name] = (by_job[name] or 0) + executions
      end
    end
  end
  return {by_job = by_job}
end
