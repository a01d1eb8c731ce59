-- Job records. A script changes them as tables; `flush` writes those that it touched.

-- Its status, but telling apart the two ways of being Completed.
function jobs.standing(job)
  return job.status == 'Completed' and job.errors and 'CompletedWithErrors' or job.status
end

function jobs.peek(id)
  if memo.jobs[id] then
    return memo.jobs[id]
  end
  local record = call('HGET', key.job .. id, 'record')
  if record then
    local job = decode(record)
    job.id, job.steps = id, job.steps or {}
    return job
  end
end

-- Like `peek`, for a job that the script may change.
function jobs.get(id)
  local job = jobs.peek(id)
  if job and not memo.jobs[id] then
    memo.jobs[id], memo.filed_as[id] = job, jobs.standing(job)
  end
  return job
end

-- `spec` says what to run and `job` where it comes from. Returns the first step, not yet admitted.
function jobs.create(id, spec, arguments, job)
  job.id, job.name, job.type, job.queue = id, spec.name, spec.type, spec.queue
  job.by_ref, job.scope, job.concurrency = spec.by_ref, spec.scope, spec.concurrency
  job.order, job.created, job.steps = shared.next_order(), now, {}
  memo.jobs[id], memo.new_args[id] = job, arguments

  if not memo.names[job.name] then
    memo.names[job.name] = call('SADD', key.names, job.name)
  end
  if job.parent then
    call('ZADD', key.by_parent .. job.parent, job.order, id)
  end
  if job.trigger then
    call('ZADD', key.by_trigger .. job.trigger, job.order, id)
  end
  return job, steps.open_first(job)
end

-- What a job hands down to the jobs that it starts. A finalizer stands in for the job it finalizes.
function jobs.lineage(parent)
  return {
    parent = parent.subject or parent.id,
    depth = (parent.depth or 1) + 1,
    max_depth = parent.max_depth,
    trigger = parent.trigger,
    scheduled_for = parent.scheduled_for,
    zone = parent.zone,
    from_handler = parent.from_handler,
    failures = parent.subject and parent.failures,
  }
end

function jobs.is_ok(job)
  return jobs.standing(job) == 'Completed'
end

function jobs.is_running(job)
  for _, step in pairs(job.steps) do
    if step.state == 'running' then
      return true
    end
  end
  return false
end

function jobs.take_unique_key(job)
  if job.unique then
    call('HSETNX', key.unique, job.unique, job.id)
  end
end

function jobs.free_unique_key(job)
  if job.unique and call('HGET', key.unique, job.unique) == job.id then
    call('HDEL', key.unique, job.unique)
  end
end

-- Gives the job its final status, without regard to the jobs chained after it.
function jobs.stop(job, status, note)
  job.status, job.note, job.ended = status, note, now
  for _, step in pairs(job.steps) do
    if step.state ~= 'running' then
      steps.withdraw(job, step)
      steps.close(job, step)
    end
  end
  quota.refund(job)
  call('HINCRBY', key.outcomes, jobs.standing(job) .. ':' .. job.name, 1)
  jobs.close_if_idle(job)
end

function jobs.finish(job, status, note)
  jobs.stop(job, status, note)
  chains.continue(job)
end

local function ended_key(job)
  return key.ended .. (jobs.is_ok(job) and 'ok' or 'not-ok')
end

-- An aborted job keeps its slot and its place in the run until its last leased step has ended.
function jobs.close_if_idle(job)
  if not job.ended or next(job.steps) then
    return
  end
  batches.free_records(job)
  jobs.free_unique_key(job)
  hooks.finalize(job)
  job.policy = nil
  call('ZADD', ended_key(job), job.ended, job.id)
  flex.free_slot(job)
  runs.leave(job)
end

function jobs.reopen(job)
  call('ZREM', ended_key(job), job.id)
  job.ended, job.note, job.skipped = nil, nil, nil
  job.generation = (job.generation or 0) + 1
  jobs.take_unique_key(job)
  runs.rejoin(job)
end

function jobs.delete(id)
  local job = jobs.peek(id)
  call('ZREM', ended_key(job), id)
  call('ZREM', key.by_status .. jobs.standing(job) .. ':' .. job.name, id)
  if job.parent then
    call('ZREM', key.by_parent .. job.parent, id)
  end
  if job.trigger then
    call('ZREM', key.by_trigger .. job.trigger, id)
  end
  call('UNLINK', key.job .. id, key.counts .. id, key.errors .. id)
end

-- An open job's status follows from its steps, so no transition can leave it wrong.
local function open_status(job)
  local held_for
  for _, step in pairs(job.steps) do
    if step.state == 'running' then
      return step.name == 'start' and 'Preparing' or 'Processing'
    elseif step.state ~= 'queued' and step.state ~= 'delayed' then
      held_for = step.state
    end
  end
  if held_for then
    return 'Holding', held_for
  end
  return job.total and 'Processing' or 'Queued'
end

function jobs.flush()
  for id, job in pairs(memo.jobs) do
    job.held_for = nil
    if not job.ended then
      job.status, job.held_for = open_status(job)
    end
    local standing, filed_as = jobs.standing(job), memo.filed_as[id]
    if standing ~= filed_as then
      if filed_as then
        call('ZREM', key.by_status .. filed_as .. ':' .. job.name, id)
      end
      call('ZADD', key.by_status .. standing .. ':' .. job.name, job.order, id)
    end
    job.id, job.steps = nil, next(job.steps) and job.steps
    if memo.new_args[id] then
      call('HSET', key.job .. id, 'record', encode(job), 'args', memo.new_args[id])
    else
      call('HSET', key.job .. id, 'record', encode(job))
    end
  end
end

-- Its fields as its next step is to see them: as submitted, or as a stateful batch left them.
function jobs.fields(job)
  local stored = memo.new_args[job.id] and {} or call('HMGET', key.job .. job.id, 'fields', 'args')
  return stored[1] or stored[2] or memo.new_args[job.id]
end

-- All that Python needs to build a job's public record.
function jobs.view(job)
  local stored = call('HMGET', key.job .. job.id, 'args', 'result')
  job.args, job.result = stored[1], stored[2] or nil
  job.counts = shared.pairs_to_table(call('HGETALL', key.counts .. job.id))
  for _, step in pairs(job.steps) do
    job.due = step.due or job.due
  end
  job.steps, job.policy = nil, nil
  return job
end
