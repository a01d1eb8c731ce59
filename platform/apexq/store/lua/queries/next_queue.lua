-- For the test kit, which stands in for all workers: the queue whose next step has waited longest.
--
-- Out: queue, unless none that is not paused has a ready step

local gates = require('core.gates')
local lines = require('core.lines')
local rotation = require('core.rotation')
local state = require('runtime.state')
local wakes = require('core.wakes')

-- A gate that has opened comes first, since a claim must deal with it.
local function order_of_next_step(queue)
  local entry = rotation.at(queue, 0)
  if entry then
    return not gates.is_entry(entry) and select(2, lines.first((lines.leading(queue, entry)))) or 0
  end
end

return function()
  local chosen, oldest = nil, math.huge
  local queues = wakes.queues()
  table.sort(queues)
  for _, queue in ipairs(queues) do
    local order = not state.is_paused(queue) and order_of_next_step(queue)
    if order and order < oldest then
      chosen, oldest = queue, order
    end
  end
  return {queue = chosen}
end
