-- Work that follows from a change, and runs once the change is complete. Ending a job may start the
-- next stage of its chain, for example. Deferring that keeps it out of a job that is half changed,
-- and does it once however many jobs the script ends.

local call = require('runtime.call')

local deferred = {}

-- Has `work(subject)` run later in this script. Work that is waiting already is not added again.
function deferred.add(work, subject)
  local queue = call.memo.deferred or {done = 0}
  call.memo.deferred, queue[work] = queue, queue[work] or {}
  if not queue[work][subject or true] then
    queue[work][subject or true], queue[#queue + 1] = true, {work, subject}
  end
end

-- Runs all deferred work, including what that work defers in turn.
function deferred.run()
  local queue = call.memo.deferred
  while queue and queue[queue.done + 1] do
    queue.done = queue.done + 1
    local work, subject = unpack(queue[queue.done], 1, 2)
    queue[work][subject or true] = nil
    work(subject)
  end
end

return deferred
