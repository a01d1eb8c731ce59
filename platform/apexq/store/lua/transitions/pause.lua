-- Pauses or resumes a queue, or with '*' all of them. Resuming all also lifts each queue's pause.
--
-- In:  queue, paused
-- Out: nothing, or a refusal to resume one queue while all are paused
-- Twice: the same

if args.paused then
  state.paused[args.queue] = true
  return {}
elseif args.queue ~= '*' and state.paused['*'] then
  return {refused = 'all_paused', queue = args.queue}
end

-- Workers dropped the messages that they met meanwhile. Those count as lost long ago.
for _, queue in ipairs(call('HKEYS', key.queues)) do
  if queues.is_paused(queue) and (args.queue == '*' or args.queue == queue) then
    queues.mark(queue, 0)
  end
end
state.paused[args.queue] = nil
if args.queue == '*' then
  state.paused = {}
end
return {}
