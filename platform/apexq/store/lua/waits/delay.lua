-- A step waits for its time: a delay, or the backoff before a retry.

local delay = ...
local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local processes = require('runtime.processes')
local steps = require('jobs.steps')

local function drop(id)
  db.write('ZREM', key.delayed, id)
end

function delay.try(_, step)
  if step.due and (step.due <= call.now or step.state == 'delay') then
    step.due = nil
  end
  return not step.due
end

function delay.park(job, step)
  db.write('ZADD', key.delayed, step.due, steps.id(job, step))
  processes.wake_beat(step.due)
end

function delay.withdraw(job, step)
  drop(steps.id(job, step))
end

---@param up_to? string from the test kit, '+inf': also steps that are not due yet
function delay.release(up_to)
  return steps.release('delay', function()
    return db.first(key.delayed, '-inf', up_to or call.now)
  end, drop)
end
