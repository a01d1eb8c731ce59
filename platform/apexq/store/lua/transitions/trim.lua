-- Deletes one page of what retention no longer keeps.
--
-- In:  ok_jobs, failed_jobs, triggers (ms to keep each), max_jobs (of each sort)
-- Out: more
-- Twice: finds nothing, or the next page

local function trim_jobs(ended, kept_for)
  local expired = call('ZCOUNT', ended, '-inf', now - kept_for)
  local surplus = call('ZCARD', ended) - args.max_jobs
  local count = math.min(math.max(expired, surplus), PAGE)
  local ids = call('ZRANGE', ended, '-inf', now - HOUR, 'BYSCORE', 'LIMIT', 0, count)
  for _, id in ipairs(ids) do
    jobs.delete(id)
  end
  return #ids == PAGE
end

local function trim_triggers(ended)
  local ids = shared.page_up_to(ended, now - args.triggers)
  for _, id in ipairs(ids) do
    local name = call('HGET', key.trigger .. id, 'name')
    if name and call('HGET', key.trigger_ids, name) == id then
      call('HDEL', key.trigger_ids, name)
      call('DEL', key.runs .. name)
    end
    call('DEL', key.trigger .. id)
    call('ZREM', ended, id)
  end
  return #ids == PAGE
end

quota.expire()
for _, token in ipairs(shared.page_up_to(key.lost, now - DAY)) do
  call('ZREM', key.lost, token)
end
for id, stored in pairs(shared.pairs_to_table(call('HGETALL', key.workers))) do
  if decode(stored).seen < now - MINUTE then
    call('HDEL', key.workers, id)
  end
end
return {
  more = trim_jobs(key.ended .. 'ok', args.ok_jobs)
    or trim_jobs(key.ended .. 'not-ok', args.failed_jobs)
    or trim_triggers(key.ended .. 'triggers'),
}
