-- Starts a run of a trigger outside its schedule. Unless the trigger allows overlap, the job is
-- held until the open run has ended.
--
-- In:  id, job_id, time (the fire time that it stands for; now if absent)
-- Out: nothing, or a refusal
-- Twice: the job exists

local trigger = triggers.get(args.id)
if not trigger then
  return {refused = 'unknown', id = args.id}
elseif not trigger.job then
  return {refused = 'damaged', name = trigger.name}
elseif jobs.peek(args.job_id) then
  return {}
end
local full = shared.refuse_if_full()
if full then
  return full
end

local job, step = triggers.create_job(trigger, args.job_id, args.time or now)
if trigger.overlap ~= 'allow' and runs.is_open(trigger.name) then
  step.state, job.requested_of = 'overlap', trigger.name
  call('RPUSH', key.requested .. trigger.name, job.id)
else
  runs.begin(trigger.name, job)
  steps.admit(job, step)
end
return {}
