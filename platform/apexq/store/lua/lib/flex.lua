-- Batch slots, and the flex queue in which batches wait for one.

function flex.free_slots()
  return shared.limit('active_batches') - state.active_batches
end

-- A batch that gave up its slot to wait for quota does not queue behind later ones again.
function flex.join(job, step)
  step.state = 'slot'
  call(step.has_waited and 'LPUSH' or 'RPUSH', key.flex, job.id)
  flex.advance()
end

function flex.free_slot(job)
  if job.slot then
    job.slot, state.active_batches = nil, state.active_batches - 1
    flex.advance()
  end
end

-- Admitting a batch can free its slot again at once; the loop that is under way sees to that.
local advancing = false

function flex.advance()
  if advancing then
    return
  end
  advancing = true
  for _ = 1, PAGE do
    local id = flex.free_slots() > 0 and call('LPOP', key.flex)
    if not id then
      break
    end
    local job = jobs.get(id)
    local step = steps.only(job)
    job.slot, step.state, state.active_batches = true, nil, state.active_batches + 1
    steps.admit(job, step)
  end
  advancing = false
end
