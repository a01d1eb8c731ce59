-- For the test kit, which stands in for all workers: the queue whose next step has waited longest.
--
-- Out: queue, unless none that is not paused has a ready step

local db = require('runtime.db')
local key = require('runtime.keys')
local lines = require('queues.lines')
local state = require('runtime.state')

return function()
  local chosen, oldest = nil, math.huge
  for _, queue in ipairs(db.read('HKEYS', key.backlog)) do
    local may_start = not state.is_paused(queue) and lines.has_ready(queue)
    local order = may_start and (lines.oldest(queue) or 0)
    if order and order < oldest then
      chosen, oldest = queue, order
    end
  end
  return {queue = chosen}
end
