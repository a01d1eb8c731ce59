-- A job made by run_now waits for its trigger's open run to end, unless overlap is allowed.

local overlap = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local expiry = require('jobs.expiry')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local runs = require('schedules.runs')
local steps = require('jobs.steps')
local triggers = require('schedules.triggers')

local function may_begin(name)
  local trigger = triggers.named(name)
  return trigger and triggers.overlap(trigger) == 'allow' or not runs.is_open(name)
end

local function remove(name, id)
  db.write('ZREM', key.overlapping .. name, id)
  db.write('ZREM', key.overlapping_times .. name, id)
end

function overlap.try(job)
  if job.requested_of and not job.run then
    if not may_begin(job.requested_of) then
      return false
    end
    runs.begin(job.requested_of, job)
  end
  return true
end

function overlap.park(job, step)
  step.place = step.place or counters.next_in_sequence()
  db.write('ZADD', key.overlapping .. job.requested_of, step.place, job.id)
  db.write('ZADD', key.overlapping_times .. job.requested_of, job.scheduled_for, job.id)
  expiry.suspend(job)
end

function overlap.withdraw(job, step)
  step.place = nil
  remove(job.requested_of, job.id)
  expiry.begin(job)
end

-- True if some that a deletion cancelled are left, for a later call.
local function abort_the_cancelled(name)
  local up_to = db.text(key.cancelled, name)
  if not up_to then
    return false
  end
  local room = math.max(call.PAGE - call.jobs_told, 0)
  local ids = db.page_up_to(key.overlapping .. name, up_to, room)
  for _, id in ipairs(ids) do
    local job = steps.find(id, 'overlap')
    remove(name, id)
    if job then
      jobs.abort(job, 'Not run: its trigger was deleted.')
    end
  end
  call.jobs_told = call.jobs_told + #ids
  db.set_text(key.cancelled, name, #ids == room and up_to or nil)
  db.flush()
  return #ids == room
end

---@param name string the trigger's
function overlap.release(name)
  return abort_the_cancelled(name) or steps.release('overlap', function()
    local id = db.first(key.overlapping .. name)
    return id and may_begin(name) and id
  end, function(id)
    remove(name, id)
  end)
end

-- Aborts those that wait now, whatever later becomes of the name.
function overlap.cancel(name)
  db.set_text(key.cancelled, name, db.as_text(counters.get().sequence))
  overlap.release(name)
end

-- Does a further page of that. True if there may be more.
function overlap.go_on_cancelling()
  local name = db.read('HRANDFIELD', key.cancelled)
  if name then
    overlap.release(name)
  end
  return name ~= false
end
