-- A producer's calls take effect together, or none does.
--
-- In:  calls, whose args may be the number of an attachment; accepted, if they come from an
--      outbox: only a full Redis refuses those, for now
-- Out: answer, that of the first call if it has one; or the first refusal
-- Twice: ids that exist are skipped

local call = require('runtime.call')
local calls = require('core.calls')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local options = require('core.options')
local pressure = require('runtime.pressure')

local function refusal_of(requests)
  local seen, due_now, new_records = {}, {}, 0
  for i = 1, #requests do
    local request = requests[i]
    local refusal = calls.check(request, seen)
    if refusal then
      return refusal
    elseif calls.adds_work(request) then
      new_records = new_records + 1
      local is_a_step = request.op == 'enqueue' and not (request.awaits or request.job.free)
      if is_a_step and calls.due(request) <= call.now then
        request.job = options.with_definition(request.job, request.args)
        due_now[#due_now + 1] = request
      end
    end
  end
  return hooks.ask('check_submit', due_now) or new_records > 0
    and pressure.refusal(call.bytes + new_records * pressure.BYTES_PER_JOB, pressure.FULL)
end

-- For calls that are not checked before they are applied.
local function adds_work(requests)
  for _, request in ipairs(requests) do
    if calls.adds_work(request) then
      return true
    end
  end
end

local function submit(args)
  calls.unpack(args.calls, args.attachments)
  if args.accepted then
    local bytes = call.bytes + #args.calls * pressure.BYTES_PER_JOB
    return adds_work(args.calls) and pressure.refusal(bytes, pressure.FULL)
      or calls.apply_accepted(args.calls) or {}
  end
  local refusal = refusal_of(args.calls)
  if refusal then
    return refusal
  end
  for i = 1, #args.calls do
    calls.apply(args.calls[i])
  end
  return {answer = args.calls[1].answer}
end

local function records_read(args, names)
  names[2], names[3] = key.counters, key.memory
  for i = 1, #args.calls do
    names[3 + i] = key.job .. args.calls[i].id
  end
  return names
end

return submit, records_read
