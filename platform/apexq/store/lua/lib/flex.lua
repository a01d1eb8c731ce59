-- Batch slots, and the flex queue in which batches wait for one.

function flex.free_slots()
  return shared.limit('active_batches') - state.active_batches
end

-- A batch that gave up its slot to wait for quota returns to the front, behind others that did.
function flex.join(job, step)
  step.state = 'slot'
  if not step.has_waited then
    call('RPUSH', key.flex, job.id)
  else
    if call('LINSERT', key.flex, 'AFTER', state.last_returned or '', job.id) <= 0 then
      call('LPUSH', key.flex, job.id)
    end
    state.last_returned = job.id
  end
  flex.advance()
end

function flex.free_slot(job)
  if job.slot then
    job.slot, state.active_batches = nil, state.active_batches - 1
    flex.advance()
  end
end

-- Admitting a batch can free its slot again at once; the loop that is under way sees to that.
function flex.advance()
  if memo.is_advancing then
    return
  end
  memo.is_advancing = true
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
  memo.is_advancing = false
end
