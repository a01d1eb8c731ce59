-- A wait that ends at a known time, such as a delay. The feature only says when that is. This
-- module keeps a timer for each step, and admits the steps that are due in the order of their jobs.

local call = require('runtime.call')
local db = require('runtime.db')
local salvage = require('core.salvage')
local steps = require('core.steps')
local timers = require('core.timers')
local waits = require('core.waits')

---@class TimedWaitKind: WaitKind It needs no `holds`, `enter`, `leave` or `explain`.
---@field ends_at fun(job: Job, step: Step): integer? the step is held while this is in the future

local timed_waits = {}

-- It begins with the job's order, by which Redis sorts the steps that are due at the same time.
local function subject_of(job, step)
  return db.as_text(job.order) .. ' ' .. steps.id(job, step)
end

-- The job and the step that one of a wait's timers is for, if the step is still held there.
function timed_waits.find(name, subject)
  return salvage.step(subject:match(' (.*)'), name)
end

-- Returns the wait's timer.
---@param wait TimedWaitKind
function timed_waits.define(name, wait)
  local timer = timers.define(name, function(subject)
    local job, step = timed_waits.find(name, subject)
    if job then
      steps.admit(job, step)
    end
  end)

  wait.needs_beat = true
  wait.holds = wait.holds or function(job, step)
    return (wait.ends_at(job, step) or 0) > call.now
  end

  function wait.enter(job, step)
    timer.set(subject_of(job, step), wait.ends_at(job, step) or call.now)
  end

  function wait.leave(job, step)
    timer.cancel(subject_of(job, step))
  end

  function wait.explain(job, explained)
    for _, step in ipairs(steps.of(job)) do
      local time = step.state == name and wait.ends_at(job, step)
      explained.opens_at = time and math.min(time, explained.opens_at or time) or explained.opens_at
    end
  end

  waits.define(name, wait)
  return timer
end

return timed_waits
