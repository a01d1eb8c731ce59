-- The triggers that need attention.
--
-- Out: failing (the latest fire time was missed or not ok), overdue (past its finish_within) and
--      late (by over a minute, or in error): each a total and the names of the first few

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local triggers = require('features.schedules.triggers')

local SHOWN = 20

local function late()
  local found, by = {total = 0, names = {}}, call.now - call.MINUTE
  for _, zset in ipairs({key.stalled, key.due}) do
    found.total = found.total + db.read('ZCOUNT', zset, '-inf', by)
    for _, id in ipairs(db.page_up_to(zset, by)) do
      local trigger = zset == key.due and triggers.get(id) or {}
      if trigger.paused or trigger.blocked then -- it is due only for its finish_within
        found.total = found.total - 1
      elseif #found.names < SHOWN then
        found.names[#found.names + 1] = db.text(key.trigger .. id, 'name')
      end
    end
  end
  return found
end

local function latest(zset)
  return {total = db.read('ZCARD', zset), names = db.read('ZRANGE', zset, 0, SHOWN - 1, 'REV')}
end

return function()
  return {failing = latest(key.failing), overdue = latest(key.overdue), late = late()}
end
