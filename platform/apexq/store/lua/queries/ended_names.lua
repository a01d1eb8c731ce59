-- The names of the triggers that ended last, unless a newer trigger has the name.
--
-- In:  only_running, for those that are not deleted and whose last run is still open
-- Out: names

local db = require('runtime.db')
local history = require('features.schedules.history')
local key = require('runtime.keys')
local triggers = require('features.schedules.triggers')

local MOST = 1000

return function(args)
  local names = {}
  for _, id in ipairs(db.read('ZRANGE', key.ended .. 'triggers', 0, MOST - 1, 'REV')) do
    local name = db.text(key.trigger .. id, 'name')
    local is_wanted = name
      and (not args.only_running or history.has_open_run(name) and not triggers.is_deleted(name))
    names[#names + 1] = is_wanted and db.text(key.trigger_ids, name) == id and name or nil
  end
  return {names = names}
end
