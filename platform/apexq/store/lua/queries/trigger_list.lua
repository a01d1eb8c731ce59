-- One page of the live triggers by name, or of the ended ones, newest first.
--
-- In:  start (a name), or for ended ones: offset
-- Out: triggers, and the start or offset of the next page if there is one

local db = require('runtime.db')
local key = require('runtime.keys')
local triggers = require('features.schedules.triggers')

local SIZE = 50

local function views(found, read)
  local page = {}
  for i = 1, math.min(#found, SIZE) do
    local trigger = read(found[i])
    page[#page + 1] = trigger and triggers.view(trigger)
  end
  return page
end

return function(args)
  if args.offset then
    local ids = db.read('ZRANGE', key.ended .. 'triggers', args.offset, args.offset + SIZE, 'REV')
    return {triggers = views(ids, triggers.get), offset = ids[SIZE + 1] and args.offset + SIZE}
  end
  local names = db.read('ZRANGE', key.live, '[' .. args.start, '+', 'BYLEX', 'LIMIT', 0, SIZE + 1)
  return {triggers = views(names, triggers.named), start = names[SIZE + 1]}
end
