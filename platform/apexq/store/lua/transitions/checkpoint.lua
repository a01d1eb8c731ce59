-- A running step makes a checkpoint.
--
-- In:  token, step, attempt, effects (a Checkpoint); receipt, if its database has committed
-- Out: nothing, or a refusal: the step is to stop, or Redis is full
-- Twice: the step has that checkpoint already

local checkpoints = require('core.checkpoints')
local leases = require('core.leases')
local receipts = require('features.receipts')

return function(args)
  local job, step = leases.running_step(args.token, args.step, args.attempt)
  if job and checkpoints.is_repeat(step, args.effects) then
    return {}
  elseif not (job and receipts.confirm(step, args.receipt)) then
    local refusal = (not job or job.ended or step.prepared) and {refused = 'stopped'}
      or checkpoints.refusal(job, args.effects)
    if refusal then
      return refusal
    end
  end
  checkpoints.apply(job, step, args.effects)
  return {}
end
