-- Starts a run of a trigger outside its schedule.
--
-- In:  id, job_id, time (the fire time that it stands for; now if absent)
-- Out: nothing, or a refusal
-- Twice: the job exists

local call = require('runtime.call')
local jobs = require('jobs.jobs')
local pressure = require('runtime.pressure')
local steps = require('jobs.steps')
local triggers = require('schedules.triggers')

return function(args)
  local trigger = triggers.get(args.id)
  local arguments = trigger and triggers.arguments(trigger)
  if not trigger then
    return {refused = 'unknown', id = args.id}
  elseif not arguments then
    return {refused = 'damaged', name = trigger.name}
  elseif jobs.get(args.job_id) then
    return {}
  end
  local refusal = pressure.refusal(#arguments + pressure.BYTES_PER_JOB, pressure.FULL)
  if refusal then
    return refusal
  end
  local job, step = triggers.create_job(trigger, arguments, args.job_id, args.time or call.now)
  job.requested_of = trigger.name
  steps.admit(job, step)
  return {}
end
