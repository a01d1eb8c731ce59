-- A producer's calls take effect together, or none does.
--
-- In:  calls; accepted, if the caller was already told that they will be stored
-- Out: nothing, or the first refusal
-- Twice: ids that exist are skipped

if args.accepted then
  calls.honour(args.calls)
  return {}
end

local seen, executions, new_batches, adds_work = {}, 0, 0, false
local needed = 0 -- up to the last job that must not be held
for _, request in ipairs(args.calls) do
  local refusal = calls.check(request, seen)
  if refusal then
    return refusal
  end
  if request.op ~= 'abort' and not request.is_repeat then
    adds_work = true
    if request.op == 'enqueue' and not request.follows and calls.due(request) <= now then
      executions = executions + 1
      needed = request.hold and needed or executions
      new_batches = new_batches + (request.job.type == BATCH and 1 or 0)
    end
  end
end

if needed > 0 and needed > quota.spare() then
  return quota.refusal(needed)
end
local to_hold = new_batches - math.max(flex.free_slots(), 0)
if to_hold > 0 and to_hold + call('LLEN', key.flex) > shared.limit('holding_batches') then
  return {refused = 'holding_batches', limit = shared.limit('holding_batches')}
end
local full = adds_work and shared.refuse_if_full()
if full then
  return full
end

for _, request in ipairs(args.calls) do
  calls.apply(request)
end
return {}
