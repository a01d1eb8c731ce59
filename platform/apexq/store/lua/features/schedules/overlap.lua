-- The wait 'overlap'. A job that `run_now` or a backfill has made waits for its trigger's open run
-- to end, unless the trigger allows overlap. Such jobs go before the trigger's own next fire.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local history = require('features.schedules.history')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local rebuild = require('core.rebuild')
local runs = require('features.schedules.runs')
local salvage = require('core.salvage')
local steps = require('core.steps')
local timers = require('core.timers')
local triggers = require('features.schedules.triggers')
local waits = require('core.waits')

key.define_records({
  'cancelled', -- hash: trigger name -> the last place that the trigger's deletion aborts
})
key.define_indexes({'overlapping:'}) -- <trigger name> zset: job id by its step's place

---@class Job
---@field requested_of? string the name of the trigger whose `run_now` made it

---@class Step
---@field place? integer among the jobs that wait here

local overlap = {}

local function may_begin(name)
  local trigger = triggers.named(name)
  return trigger and triggers.overlap(trigger) == 'allow' or not history.has_open_run(name)
end

local function remove(name, id)
  db.write('ZREM', key.overlapping .. name, id)
  db.write('ZREM', key.overlapping_times .. name, id)
end

waits.define('overlap', {
  only_with = 'requested_of',
  defers_lifetime = true,
  holds = function(job)
    if not job.run then
      if not may_begin(job.requested_of) then
        return true
      end
      runs.begin(job.requested_of, job)
    end
  end,
  enter = function(job, step)
    step.place = step.place or counters.next_in_sequence()
    counters.reach('sequence', step.place)
    db.write('ZADD', key.overlapping .. job.requested_of, step.place, job.id)
    db.write('ZADD', key.overlapping_times .. job.requested_of, job.scheduled_for, job.id)
  end,
  leave = function(job, step)
    step.place = nil
    remove(job.requested_of, job.id)
  end,
  explain = function(job, wait)
    wait.job_id = db.first(key.open_jobs .. job.requested_of)
  end,
})

local timer -- for a trigger name that has more jobs to see to than one script may

local function release(name)
  local cancelled = tonumber(db.text(key.cancelled, name))
  while call.work_left > 0 do
    local id, place = db.first(key.overlapping .. name)
    if cancelled and not (id and place <= cancelled) then
      cancelled = db.put(nil, key.cancelled, name)
    end
    if not (id and (cancelled or may_begin(name))) then
      return
    end
    local job, step = salvage.step(id, 'overlap')
    if not job then
      remove(name, id)
    elseif cancelled then
      lifecycle.conclude(job, 'Aborted', 'Not run: its trigger was deleted.')
    else
      steps.admit(job, step)
    end
    call.work_left = call.work_left - 1
  end
  timer.set(name, call.now)
  return true
end

local function go_on(name)
  if not release(name) then
    triggers.go_on_after_runs(name)
  end
end

timer = timers.define('overlap', go_on)

-- Begins the runs that may begin, after a change to the trigger.
function overlap.release(name)
  deferred.add(release, name)
end

-- Aborts the jobs that wait now, whatever later becomes of the name.
function overlap.cancel(name)
  db.put(db.as_text(counters.get().sequence), key.cancelled, name)
  overlap.release(name)
end

hooks.on_with('run', 'closed', function(job)
  deferred.add(go_on, job.run.name)
end)

local release_later = rebuild.settle_with('overlap', overlap.release)

hooks.on('reindex', function(job)
  if job.step and job.step.state == 'overlap' then
    release_later(job.requested_of)
  end
end)

rebuild.index_with('cancelled', function()
  for name, place in pairs(db.as_table(db.read('HGETALL', key.cancelled))) do
    counters.reach('sequence', tonumber(place))
    release_later(name)
  end
end)

return overlap
