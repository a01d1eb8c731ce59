-- The calls that a transaction or a step is made of: enqueue, schedule and abort.
--
-- `check` writes nothing. It notes in `seen` what the call would change, so that later calls of the
-- same transaction are checked against that:
--   id:<id>        the name or unique key that this new job or trigger holds, or else true
--   name:<name>    who holds the trigger name, or false once it is given up
--   unique:<key>   the same for a unique key
--   scheduled      how many triggers there would be

local check, apply = {}, {}

local function holder(seen, subject, stored)
  if seen[subject] == nil then
    return stored
  end
  return seen[subject]
end

function check.enqueue(request, seen)
  local own = 'id:' .. request.id
  if seen[own] or jobs.peek(request.id) then
    request.is_repeat = true
    return nil
  end
  local subject = request.unique and 'unique:' .. request.unique
  if subject then
    local twin = holder(seen, subject, call('HGET', key.unique, request.unique))
    if twin then
      return {refused = 'twin', twin = twin, name = request.job.name}
    end
    seen[subject] = request.id
  end
  seen[own] = subject or true
end

function check.schedule(request, seen)
  if triggers.get(request.id) then
    request.is_repeat = true
    return nil
  end
  local subject, live = 'name:' .. request.name, triggers.live(request.name)
  local taken = holder(seen, subject, live and live.id)
  if taken and (not request.replace or live and live.declared) then
    return {refused = 'name', name = request.name, declared = live and live.declared ~= nil}
  end
  local scheduled = (seen.scheduled or state.scheduled_jobs) + (taken and 0 or 1)
  if not taken and scheduled > shared.limit('scheduled_jobs') then
    return {refused = 'scheduled_jobs', limit = shared.limit('scheduled_jobs')}
  end
  seen[subject], seen['id:' .. request.id], seen.scheduled = request.id, subject, scheduled
end

function check.abort(request, seen)
  local subject = seen['id:' .. request.id]
  if not subject then
    local job, trigger = jobs.peek(request.id), triggers.get(request.id)
    if not (job or trigger) then
      return {refused = 'unknown', id = request.id}
    elseif trigger and trigger.declared and not trigger.ended then
      return {refused = 'declared', name = trigger.name}
    elseif trigger and not trigger.ended then
      subject = 'name:' .. trigger.name
    elseif job and job.unique and not jobs.is_running(job)
      and call('HGET', key.unique, job.unique) == job.id then
      subject = 'unique:' .. job.unique
    end
  end
  if type(subject) == 'string' and holder(seen, subject, request.id) == request.id then
    seen[subject] = false
    if subject:find('^name:') then
      seen.scheduled = (seen.scheduled or state.scheduled_jobs) - 1
    end
  end
end

function calls.check(request, seen)
  return check[request.op](request, seen)
end

local function create_job(request, parent)
  local origin = parent and jobs.lineage(parent) or {}
  if request.max_depth then
    origin.max_depth = math.min(request.max_depth, origin.max_depth or math.huge)
  end
  origin.next_in_chain = request.next_in_chain
  return jobs.create(request.id, request.job, request.args, origin)
end

function calls.due(request)
  return request.at or now + (request.delay or 0)
end

function apply.enqueue(request, parent)
  local job, step = create_job(request, parent)
  job.unique, job.unique_until = request.unique, request.unique_until
  jobs.take_unique_key(job)
  if parent and calls.due(request) <= now then
    runs.join(job, parent.run)
  end
  if request.follows then
    step.state = 'chain'
  else
    steps.admit_at(job, step, calls.due(request))
  end
end

function apply.schedule(request)
  triggers.create(request, triggers.live(request.name))
end

function apply.abort(request)
  local job, trigger = jobs.get(request.id), triggers.get(request.id)
  if trigger then
    triggers.delete(trigger)
  elseif job and not job.ended then
    jobs.finish(job, 'Aborted', request.reason)
  end
end

function calls.apply(request, parent)
  if not request.is_repeat then
    apply[request.op](request, parent)
  end
end

-- For calls that were accepted earlier, when a step made them. No limit refuses them now, and a
-- conflict that has arisen since leaves a record.
function calls.honour(requests, parent, step)
  for _, request in ipairs(requests) do
    local refusal = calls.check(request, {}) or {}
    if refusal.refused == 'twin' then
      local note = ('Not run: it duplicates %s.'):format(refusal.twin)
      jobs.finish(create_job(request, parent), 'Aborted', note)
    elseif refusal.refused == 'name' then
      local message = "The name '%s' was taken while the step ran, so its schedule was not made."
      local clash = {type = 'DuplicateName', message = message:format(refusal.name), clash = true}
      errors.record(parent, step.name, clash)
    else
      calls.apply(request, parent)
    end
  end
end
