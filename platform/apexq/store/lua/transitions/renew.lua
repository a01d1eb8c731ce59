-- A worker's heartbeat: it is alive, and so are the leases of its tasks. An expired lease that
-- nobody has recovered is as good as any.
--
-- In:  worker (id), about (for operators), tokens, lease (ms), list_prefix
-- Out: kill, the tokens whose processes must die: recovery took their lease, or they are a whole
--      lease past their timeout and have had that long to commit
--      has_backlog, if a message waits in one of its queues
-- Twice: the same

shared.pulse(args.lease)
state.list_prefix = args.list_prefix -- workers know best which lists they read
args.about.seen = now
call('HSET', key.workers, args.worker, encode(args.about))

local kill = {}
for _, token in ipairs(args.tokens) do
  local lease = leases.get(token)
  if lease then
    call('ZADD', key.expiries, now + args.lease, token)
    if now > lease.deadline + args.lease and shared.steady_for() >= args.lease then
      lease.overdue = true
      leases.save(token, lease)
      table.insert(kill, token)
    end
  elseif leases.was_taken_away(token) then
    table.insert(kill, token)
  end
end

local has_backlog = false
for _, queue in ipairs(args.about.queues) do
  has_backlog = has_backlog or queues.has_messages(queue)
end
return {kill = kill, has_backlog = has_backlog}
