-- A running step commits what it has done so far, with the text from which to resume.
--
-- In:  token, step, attempt, serial (how many this attempt has made), checkpoint, and perhaps
--      calls, counts, fields, chunks (how many a start has stored)
-- Out: nothing, or a refusal: the step is to stop, or Redis is full
-- Twice: the step has that serial already

local call = require('runtime.call')
local effects = require('core.effects')
local hooks = require('core.hooks')
local leases = require('core.leases')
local outcomes = require('core.outcomes')
local pressure = require('runtime.pressure')

return function(args)
  local job, step = leases.running_step(args.token, args.step, args.attempt)
  local serial = args.attempt * 2 ^ 32 + args.serial
  if not job or job.ended then
    return {refused = 'stopped'}
  elseif serial <= (step.checkpointed or 0) then
    return {}
  end
  -- Like a success, an attempt's first checkpoint needs no room, so that each attempt gets
  -- somewhere.
  local refusal = hooks.ask('check_checkpoint', job, args) or args.calls and args.serial > 1
    and pressure.refusal(call.bytes + #args.calls * pressure.BYTES_PER_JOB, pressure.ceiling(job))
  if refusal then
    return refusal
  end
  if step.losses and args.checkpoint ~= effects.checkpoint(job, step) then
    step.losses, step.is_suspect = nil, nil -- a step that makes progress is no crasher
  end
  step.checkpointed = serial
  effects.set_checkpoint(job, step, args.checkpoint)
  hooks.run('checkpointed', job, step, args)
  outcomes.commit(job, step, args)
  return {}
end
