-- A producer's calls take effect together, or none does.
--
-- In:  calls, whose args may be the number of an attachment; accepted, if they come from an
--      outbox: only a full Redis refuses those, for now
-- Out: nothing, or the first refusal
-- Twice: ids that exist are skipped

local call = require('runtime.call')
local calls = require('jobs.calls')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local flex = require('queues.flex')
local jobs = require('jobs.jobs')
local pressure = require('runtime.pressure')
local shares = require('quota.shares')
local slot = require('waits.slot')
local state = require('runtime.state')

-- The first batches take the free slots, and the rest count towards their tenants' limits.
local function flex_queue_refusal(batches)
  local limit, holding = state.limit('holding_batches'), {}
  for i = math.min(math.max(slot.free(), 0), #batches) + 1, #batches do
    local party = jobs.party(batches[i])
    holding[party] = (holding[party] or flex.holding(party)) + 1
    if holding[party] > limit then
      return {refused = 'holding_batches', limit = limit}
    end
  end
end

local function refusal_of(requests)
  local seen, executions, batches, new_records = {}, 0, {}, 0
  local needed = 0 -- up to the last job that must not be held
  for _, request in ipairs(requests) do
    local refusal = calls.check(request, seen)
    if refusal then
      return refusal
    elseif request.op ~= 'abort' and not request.is_repeat then
      new_records = new_records + 1
      if request.op == 'enqueue' and not request.awaits and calls.due(request) <= call.now then
        request.job = definitions.resolve(request.job, request.args)
        executions = executions + 1
        needed = request.hold and needed or executions
        batches[#batches + 1] = request.job.type == jobs.BATCH and request.job or nil
      end
    end
  end
  local bytes = call.bytes + new_records * pressure.BYTES_PER_JOB
  return needed > 0 and shares.refusal(needed)
    or batches[1] and flex_queue_refusal(batches)
    or new_records > 0 and pressure.refusal(bytes, pressure.FULL)
end

return function(args)
  for _, request in ipairs(args.attachments and args.calls or {}) do
    request.args = args.attachments[request.args] or request.args
  end
  if args.accepted then
    local bytes = call.bytes + #args.calls * pressure.BYTES_PER_JOB
    return pressure.refusal(bytes, pressure.FULL) or calls.apply_accepted(args.calls) or {}
  end
  local refusal = refusal_of(args.calls)
  if refusal then
    return refusal
  end
  for _, request in ipairs(args.calls) do
    calls.apply(request)
  end
  db.flush(true)
  return {}
end
