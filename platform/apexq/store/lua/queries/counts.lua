-- One of a job's counts, or one page of them.
--
-- In:  id, and perhaps name or cursor
-- Out: counts, and the cursor for the next page if there is one

local db = require('runtime.db')
local effects = require('core.effects')
local key = require('runtime.keys')

return function(args)
  if args.name then
    return {counts = {[args.name] = db.text(key.counts .. args.id, args.name)}}
  end
  local page, cursor = effects.page_of_counts(args.id, args.cursor)
  return {counts = page, cursor = cursor}
end
