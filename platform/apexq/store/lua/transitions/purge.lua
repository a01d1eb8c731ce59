-- Deletes one page of the jobs that ended before a time.
--
-- In:  before
-- Out: purged (how many), more
-- Twice: finds nothing, or the next page

local db = require('runtime.db')
local endings = require('core.endings')
local retention = require('core.retention')

return function(args)
  for _, sort in ipairs({'ok', 'not-ok'}) do
    local index = endings.zset(sort)
    local ids = db.page_up_to(index, args.before - 1)
    if ids[1] then
      retention.delete(index, ids)
      return {purged = #ids, more = true}
    end
  end
  return {purged = 0, more = false, had_no_effect = true}
end
