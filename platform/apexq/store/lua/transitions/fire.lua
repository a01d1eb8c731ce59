-- The beat advances due triggers, and makes their jobs.
--
-- In:  beat, and fires, each with the trigger's id and the revision that the beat read, and
--        error                     it cannot be planned; or
--        time                      the fire time to run, if any
--        missed, last_missed       times that will not run
--        next, owed_until          its next fire time, and until when each passed time must run
--        messages                  for a Celery task: the lists and messages to push
-- Out: fired (job ids)
-- Twice: the revisions no longer match

if not shared.holds_lock(args.beat) then
  return {fired = {}}
end

local fired = {}

local function run(trigger, fire)
  local job_id = 'job_' .. redis.sha1hex(trigger.id .. fire.time):sub(1, 20)
  if fire.time <= (trigger.previous or 0) and jobs.peek(job_id) then
    return -- it was rescheduled to a time at which it has fired
  end
  trigger.previous = math.max(fire.time, trigger.previous or 0)
  trigger.times_triggered = (trigger.times_triggered or 0) + 1
  local lateness = now - math.max(fire.time, trigger.unblocked or 0)
  state.fires, state.lateness = state.fires + 1, lateness
  state.lateness_total = state.lateness_total + lateness
  if trigger.celery then
    for _, message in ipairs(fire.messages) do
      call('LPUSH', message.list, message.body)
    end
    runs.append(trigger.name, {scheduled_for = fire.time, ended = now})
  else
    local job, step = triggers.create_job(trigger, job_id, fire.time)
    runs.begin(trigger.name, job)
    steps.admit(job, step)
    table.insert(fired, job_id)
  end
end

local function advance(trigger, fire)
  trigger.owed_until = fire.owed_until or trigger.owed_until
  local overlaps = fire.time and trigger.overlap ~= 'allow' and runs.is_open(trigger.name)
  if overlaps and trigger.overlap == 'wait' then
    trigger.blocked = true
    return
  end
  if fire.missed then
    triggers.miss(trigger, fire.missed, fire.last_missed)
  end
  if overlaps then
    triggers.miss(trigger, 1, fire.time)
  elseif fire.time then
    run(trigger, fire)
  end
  trigger.next, trigger.unblocked = fire.next, nil
end

for _, fire in ipairs(args.fires) do
  local trigger = triggers.get(fire.id)
  if not trigger then
    call('ZREM', key.due, fire.id)
  elseif trigger.revision == fire.revision then
    if fire.error or not trigger.job then
      trigger.error = trigger.error or fire.error or triggers.DAMAGED
      state.declared = state.declared and '' -- if it was declared, a sync can make it anew
    else
      advance(trigger, fire)
    end
    triggers.save(trigger)
  end
end
return {fired = fired}
