-- The wait 'delay': a step waits for its `due` time, which is a delay or the backoff before a
-- retry.

local call = require('runtime.call')
local calls = require('core.calls')
local db = require('runtime.db')
local hooks = require('core.hooks')
local state = require('runtime.state')
local steps = require('core.steps')
local timed_waits = require('core.timed_waits')

---@class Job
---@field due? integer the time that it was delayed until, if it was aborted before then

local delay = {}

local timer = timed_waits.define('delay', {
  is_queued = true,
  ends_at = function(_, step)
    return step.due
  end,
  holds = function(job, step)
    if job.due then -- it is being retried
      step.due, job.due = job.due, nil
    end
    if step.due and step.due <= call.now then
      step.due = nil
    end
    return step.due
  end,
})

-- True if the job had a delay to end.
function delay.end_for(job)
  local had_one = false
  for _, step in ipairs(steps.of(job)) do
    if step.state == 'delay' then
      step.due, had_one = nil, true
      steps.admit(job, step)
    end
  end
  return had_one
end

-- Ends one page of delays early, for the test kit. True if there may be more.
function delay.end_all()
  local page = db.page_up_to(timer.key(), '+inf')
  for _, subject in ipairs(page) do
    local job, step = timed_waits.find('delay', subject)
    timer.cancel(subject)
    if job then
      step.due = nil
      steps.admit(job, step)
    end
  end
  return #page == call.PAGE
end

hooks.on('created', function(job, request)
  if (request.delay or request.at) and not request.awaits then
    job.step.due, job.step.since = calls.due(request), request.delay and call.now
  end
end)

hooks.on('abandoned', function(job, step)
  job.due = not job.started and step.due or nil
end)

hooks.on('view', function(job, view)
  view.due = job.step and job.step.due
  for _, step in ipairs(job.chunks and job.chunks.delay and steps.of(job) or {}) do
    view.due = step.due and math.min(step.due, view.due or math.huge) or view.due
  end
end)

hooks.on('health', function(health)
  health.delayed = timer.count()
end)

-- A delay that began at a time which is now in the future begins again.
hooks.on('rewind', function()
  if call.state.rewinding ~= 'delays done' then
    local page, cursor = db.scan('ZSCAN', timer.key(), call.state.rewinding)
    for subject in pairs(page) do
      local job, step = timed_waits.find('delay', subject)
      if job and (step.since or 0) > call.now then
        steps.postpone(step, step.due - step.since)
        timer.set(subject, step.due)
      end
    end
    state.change().rewinding = cursor or 'delays done'
    return cursor ~= nil
  end
end)

return delay
