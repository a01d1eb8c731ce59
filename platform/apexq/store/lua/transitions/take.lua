-- For the test kit, which stands in for Celery: pops the oldest message of any queue not paused.
--
-- Out: message (job name, job id, step), if there is one

local oldest, message
for _, queue in ipairs(call('HKEYS', key.queues)) do
  local peeked = {queues.peek(queue)}
  local is_older = peeked[4] and (not message or tonumber(peeked[4]) < tonumber(message[4]))
  if is_older and not queues.is_paused(queue) then
    oldest, message = queue, peeked
  end
end
if oldest then
  queues.pop(oldest)
end
return {message = message}
