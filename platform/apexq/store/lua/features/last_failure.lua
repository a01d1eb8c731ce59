-- The error after which a step is retried. It is kept in the step's record, and so goes with it.

local call = require('runtime.call')
local hooks = require('core.hooks')
local pressure = require('runtime.pressure')

---@class Step
---@field failure? Failure with only its type, type_path, message, traceback and at

-- The record is rewritten at each change of state, and an outage can make every job retry.
local LONGEST_TRACEBACK = 4000

-- A traceback ends with what matters most. Cutting at a line's end splits no character.
local function end_of(traceback)
  if #traceback <= LONGEST_TRACEBACK then
    return traceback
  end
  return '[Its earlier lines are left out.]' .. (traceback:match('\n.*', -LONGEST_TRACEBACK) or '')
end

hooks.on('retrying', function(_, step, failure)
  local traceback = end_of(failure.traceback or '')
  pressure.measure(#failure.message + #traceback)
  step.failure = pressure.mark() < pressure.TIGHT and {
    type = failure.type, type_path = failure.type_path, message = failure.message,
    traceback = traceback, at = call.now,
  } or nil
end)
