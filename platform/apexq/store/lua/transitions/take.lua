-- For the test kit, which stands in for Celery: pops the oldest message of any queue not paused.
--
-- Out: message (job name, job id, step), if there is one

local oldest, message
for _, queue in ipairs(call('HKEYS', key.queues)) do
  local peeked = {queues.peek(queue)}
  if peeked[1] and not queues.is_paused(queue) and (not message or peeked[4] + 0 < message[4] + 0) then
    oldest, message = queue, peeked
  end
end
if oldest then
  queues.pop(oldest)
end
return {message = message}
