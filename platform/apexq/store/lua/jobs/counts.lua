-- What ctx.count has added up. A job may have any number of names, so they are read in pages.

local counts = ...
local db = require('runtime.db')
local key = require('runtime.keys')

-- Some totals by name and, if there are more, the cursor for the next page.
function counts.page(job_id, cursor, size)
  local found = db.read('HSCAN', key.counts .. job_id, cursor, 'COUNT', size)
  return db.as_table(found[2]), found[1] ~= '0' and found[1] or nil
end

-- All of them if they are few, as they nearly always are.
function counts.first_page(job_id)
  return counts.page(job_id, '0', '100')
end
