-- Chains. Every job of a chain exists from the start, held until the one before it is ok.

local function following(job)
  return job.next_in_chain and jobs.get(job.next_in_chain)
end

function chains.continue(job)
  local successor = following(job)
  if successor and not successor.ended and jobs.is_ok(job) then
    return steps.admit(successor, steps.only(successor))
  end
  local note = 'Not run: %s (%s), earlier in its chain, was not ok.'
  while successor and not successor.ended do
    successor.skipped = true
    jobs.stop(successor, 'Aborted', note:format(job.name, job.id))
    successor = following(successor)
  end
end

-- When a job is retried, those that its failure aborted wait for it again.
function chains.resume(job)
  local successor = following(job)
  while successor and successor.skipped do
    jobs.reopen(successor)
    steps.open_first(successor).state = 'chain'
    successor = following(successor)
  end
end
