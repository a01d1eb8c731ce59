-- A producer's calls take effect together, or none does.
--
-- In:  calls; accepted, if the caller was already told that they will be stored
-- Out: nothing, or the first refusal
-- Twice: ids that exist are skipped

local call = require('runtime.call')
local calls = require('jobs.calls')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local ledger = require('jobs.ledger')
local memory = require('runtime.memory')
local slot = require('waits.slot')
local state = require('runtime.state')

local function flex_queue_refusal(new_batches)
  local limit, to_hold = state.limit('holding_batches'), new_batches - math.max(slot.free(), 0)
  if to_hold > 0 and to_hold + db.read('LLEN', key.flex) > limit then
    return {refused = 'holding_batches', limit = limit}
  end
end

local function refusal_of(requests)
  local seen, executions, new_batches, adds_work = {}, 0, 0, false
  local needed = 0 -- up to the last job that must not be held
  for _, request in ipairs(requests) do
    local refusal = calls.check(request, seen)
    if refusal then
      return refusal
    elseif request.op ~= 'abort' and not request.is_repeat then
      adds_work = true
      if request.op == 'enqueue' and not request.awaits and calls.due(request) <= call.now then
        request.job = definitions.resolve(request.job)
        executions = executions + 1
        needed = request.hold and needed or executions
        new_batches = new_batches + (request.job.type == jobs.BATCH and 1 or 0)
      end
    end
  end
  if needed > 0 and needed > ledger.spare() then
    return ledger.refusal(needed)
  end
  return new_batches > 0 and flex_queue_refusal(new_batches)
    or adds_work and memory.refusal_if_full()
end

return function(args)
  if args.accepted then
    calls.apply_accepted(args.calls)
    return {}
  end
  local refusal = refusal_of(args.calls)
  if refusal then
    return refusal
  end
  for _, request in ipairs(args.calls) do
    calls.apply(request)
  end
  return {}
end
