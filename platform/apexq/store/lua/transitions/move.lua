-- Moves a batch within the flex queue.
--
-- In:  id, to (front, end, before or after), and for the last two: other
-- Out: nothing, or a refusal
-- Twice: the same place

local db = require('runtime.db')
local flex = require('features.batches.flex')
local key = require('runtime.keys')

return function(args)
  for _, id in ipairs({args.id, args.other}) do
    if not db.read('ZSCORE', key.flex, id) then
      return {refused = 'not_in_flex_queue', id = id}
    end
  end
  flex.move(args.id, args.to, args.other)
  return {}
end
