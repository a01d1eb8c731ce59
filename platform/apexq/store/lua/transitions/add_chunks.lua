-- A batch's running `start` stores some of its chunks.
--
-- In:  token, step, attempt, first (the number of the first chunk), and the chunks as attachments
-- Out: nothing, or a refusal: the step is to stop, or Redis is full
-- Twice: chunks are written by number

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local leases = require('core.leases')
local memory = require('features.memory')
local pressure = require('runtime.pressure')

return function(args)
  local job, step = leases.running_step(args.token, args.step, args.attempt)
  if not job or job.ended or step.kind ~= 'start' then
    return {refused = 'stopped'}
  end
  local refusal = pressure.refusal(call.bytes, memory.mark_for_records(job))
  if refusal then
    return refusal
  end
  for i, records in ipairs(args.attachments or {}) do
    db.write('HSET', key.chunks .. job.id, db.as_text(args.first + i - 1), records)
  end
  return {}
end
