-- Pushes again the queued steps whose message left its list and was never claimed.
--
-- In:  grace (ms): how long a message may take from its list to its claim
-- Out: more
-- Twice: finds nothing, or the next page

for _, queue in ipairs(call('HKEYS', key.queues)) do
  if queues.redeliver(queue, args.grace) then
    return {more = true}
  end
end
return {more = false}
