-- The app-wide state: one JSON value, read as a script begins and written as a transition ends.

function shared.load()
  local stored = call('GET', key.state)
  state = stored and decode(stored)
  return state and state.format == FORMAT
end

function shared.save()
  quota.flush()
  jobs.flush()
  call('SET', key.state, encode(state))
end

function shared.limit(name)
  return state.limits[name] or math.huge
end

-- A number that only grows and, divided by 1000, is about the time. It has too many digits for
-- cjson, so it is kept as a string.
function shared.next_order()
  memo.order = memo.order and memo.order + 1 or math.max(state.order + 1, now * 1000)
  state.order = string.format('%d', memo.order)
  return state.order
end

-- Beats look at the store every second, so only what is due sooner needs to wake one.
function shared.wake_beat(due)
  if not memo.has_woken_beat and due <= now + 1000 then
    memo.has_woken_beat = true
    call('PUBLISH', key.wake, 'due')
  end
end

function shared.holds_lock(beat)
  return state.lock_holder == beat and state.lock_until > now
end

-- Beats and workers call this several times per lease. A gap means that Redis was out of reach,
-- so that nobody could renew anything.
function shared.pulse(lease)
  if now - state.pulse > lease / 3 then
    state.steady_since = now
  end
  state.pulse = now
end

function shared.steady_for()
  return state.pulse - state.steady_since
end

-- New work stops at 80% of maxmemory, which leaves room for accepted work to drain. INFO costs more
-- than a whole submit, so a good answer stands for 100 ms or 64 KiB of requests.
function shared.refuse_if_full()
  state.unchecked_bytes = state.unchecked_bytes + request_bytes
  if state.unchecked_bytes < 65536 and now - state.memory_checked < 100 then
    return nil
  end
  local info = call('INFO', 'memory')
  local used = info:match('used_memory:(%d+)') + request_bytes
  local max = tonumber(info:match('\nmaxmemory:(%d+)'))
  if max > 0 and used > 0.8 * max then
    return {refused = 'full', used = used, limit = max}
  end
  state.unchecked_bytes, state.memory_checked = 0, now
end

-- A hash, or any flat list of pairs, as a table.
function shared.pairs_to_table(list)
  local map = {}
  for i = 1, #list, 2 do
    map[list[i]] = list[i + 1]
  end
  return map
end

function shared.lowest_score(zset)
  return tonumber(call('ZRANGE', zset, 0, 0, 'WITHSCORES')[2])
end

function shared.page_up_to(zset, score)
  return call('ZRANGE', zset, '-inf', score, 'BYSCORE', 'LIMIT', 0, PAGE)
end
