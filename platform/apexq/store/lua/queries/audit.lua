-- The latest entries of the audit trail.
--
-- In:  count; part ('jobs' or 'others')
-- Out: entries, each followed by its order

local db = require('runtime.db')
local key = require('runtime.keys')

return function(args)
  local trail = key.audit .. args.part
  return {entries = db.read('ZRANGE', trail, 0, args.count - 1, 'REV', 'WITHSCORES')}
end
