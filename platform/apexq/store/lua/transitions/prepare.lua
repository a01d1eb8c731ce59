-- A running step is about to commit a database transaction. See features/receipts.lua.
--
-- In:  token, step, attempt, receipt, database, and effects: a success, or a Checkpoint
-- Out: nothing, or a refusal, after which the transaction must not commit
-- Twice: the step has that receipt already, or that checkpoint

local checkpoints = require('core.checkpoints')
local leases = require('core.leases')
local receipts = require('features.receipts')

return function(args)
  local job, step = leases.running_step(args.token, args.step, args.attempt)
  local checkpoint = args.effects.checkpoint and args.effects
  if not job or step.prepared and step.prepared.receipt ~= args.receipt then
    return {refused = 'stopped'}
  elseif step.prepared or checkpoint and checkpoints.is_repeat(step, checkpoint) then
    return {}
  end
  local refusal = job.ended and {refused = 'stopped'}
    or checkpoint and checkpoints.refusal(job, checkpoint)
  if refusal then
    return refusal
  end
  receipts.prepare(job, step, args.receipt, args.database, args.effects)
  return {}
end
