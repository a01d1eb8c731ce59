-- A checkpoint commits what a running step has done so far, with the text from which to resume.

local call = require('runtime.call')
local effects = require('core.effects')
local hooks = require('core.hooks')
local outcomes = require('core.outcomes')
local pressure = require('runtime.pressure')

---@class Checkpoint
---@field attempt integer
---@field serial integer how many checkpoints this attempt has made, with this one
---@field checkpoint string
---@field calls? table[]
---@field counts? table<string, string>
---@field fields? string
---@field chunks? integer how many a start has stored

---@class Step
---@field checkpointed? integer grows with each of its checkpoints

local checkpoints = {}

local function number_of(checkpoint)
  return checkpoint.attempt * 2 ^ 32 + checkpoint.serial
end

function checkpoints.is_repeat(step, checkpoint)
  return number_of(checkpoint) <= (step.checkpointed or 0)
end

-- Like a success, an attempt's first checkpoint needs no room, so that each attempt gets somewhere.
function checkpoints.refusal(job, checkpoint)
  local requests = checkpoint.calls
  return hooks.ask('check_checkpoint', job, checkpoint) or requests and checkpoint.serial > 1
    and pressure.refusal(call.bytes + #requests * pressure.BYTES_PER_JOB, pressure.ceiling(job))
end

---@param checkpoint Checkpoint
function checkpoints.apply(job, step, checkpoint)
  if step.losses and checkpoint.checkpoint ~= effects.checkpoint(job, step) then
    step.losses, step.is_suspect = nil, nil -- a step that makes progress is no crasher
  end
  step.checkpointed = number_of(checkpoint)
  effects.set_checkpoint(job, step, checkpoint.checkpoint)
  hooks.run('checkpointed', job, step, checkpoint)
  outcomes.commit(job, step, checkpoint)
end

return checkpoints
