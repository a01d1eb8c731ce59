-- Moves a batch within the flex queue.
--
-- In:  id, to (front, end, before or after), and for the last two: other
-- Out: nothing, or a refusal
-- Twice: the same place

local db = require('runtime.db')
local key = require('runtime.keys')

return function(args)
  for _, id in ipairs({args.id, args.other}) do
    if not db.read('LPOS', key.flex, id) then
      return {refused = 'not_in_flex_queue', id = id}
    end
  end
  if args.id ~= args.other then
    db.write('LREM', key.flex, 1, args.id)
    if args.other then
      db.write('LINSERT', key.flex, args.to, args.other, args.id)
    else
      db.write(args.to == 'front' and 'LPUSH' or 'RPUSH', key.flex, args.id)
    end
  end
  return {}
end
