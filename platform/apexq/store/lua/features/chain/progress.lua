-- The wait 'chain'. A job of a chain exists from the start, and waits for its stage's signal.
--
-- The signal is `go` once the stage before is ok, and from then on. It is `skip` while that stage
-- has ended in any other way, and goes back to `wait` if a job there is retried.
--
-- One script tells only a page of jobs of a new signal, because a stage may be wide and a chain
-- long. The rest are told as their neighbours end, or by a beat.

local call = require('runtime.call')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local hooks = require('core.hooks')
local inputs = require('features.chain.results')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local rebuild = require('core.rebuild')
local salvage = require('core.salvage')
local stages = require('features.chain.stages')
local steps = require('core.steps')
local timers = require('core.timers')
local waits = require('core.waits')

local SKIPPED = 'Not run: an earlier stage of its chain was not ok, because of %s.'
local CONCERNED = { -- the standings of the members that each signal is news to
  go = {stages.SKIPPED, stages.WAITING}, skip = {stages.WAITING}, wait = {stages.SKIPPED},
}

waits.define('chain', {
  only_with = 'stage',
  defers_lifetime = true,
  holds = function(job)
    local stage = stages.get(job.stage)
    return stage and stage.signal ~= 'go'
  end,
  enter = function(job)
    stages.set_standing(job, stages.WAITING)
  end,
  leave = function(job)
    stages.set_standing(job, stages.STARTED)
  end,
  explain = function(job, wait)
    local previous = (stages.get(job.stage) or {}).previous
    wait.job_id = previous and select(2, stages.lowest(previous))
  end,
})

local function tell(job, stage)
  if job.skipped then
    lifecycle.reopen(job)
    steps.admit(job, steps.open_first(job))
  elseif job.ended then -- it was found damaged
    stages.set_standing(job)
  elseif stage.signal == 'skip' then
    job.skipped = true
    lifecycle.conclude(job, 'Aborted', SKIPPED:format(stage.culprit))
  else
    steps.admit(job, job.step)
  end
end

-- True if there may be more to tell.
local function tell_a_page(id, stage)
  for _, standing in ipairs(CONCERNED[stage.signal]) do
    local members = stages.members(id, standing, math.max(math.floor(call.work_left), 0))
    for _, member in ipairs(members) do
      local job = salvage.job(member)
      job.stage = id
      tell(job, stage)
    end
    call.work_left = call.work_left - math.max(#members, 1)
    if call.work_left <= 0 then
      return true
    end
  end
end

local function blame(id, first_not_ok)
  local others = stages.count(id, stages.NOT_OK) - 1
  local first = ('%s (%s)'):format(first_not_ok.name, first_not_ok.id)
  return others > 0 and ('%s and %d more'):format(first, others) or first
end

-- The signal for the next stage. With `skip`, also the jobs that are to blame.
local function signal_from(id, stage, standing, first_not_ok)
  if standing <= stages.STARTED then
    return 'wait'
  elseif standing == stages.OK or stage.continues then
    return stage.signal == 'go' and 'go' or 'wait'
  elseif standing == stages.SKIPPED then
    return 'skip', stage.culprit
  end
  return 'skip', first_not_ok and blame(id, first_not_ok) or 'a job'
end

local advance

local function advance_later(id)
  deferred.add(advance, id)
end

local timer = timers.define('stages', advance_later)

local function pass_on(id, stage)
  local standing, lowest_id = stages.lowest(id)
  local first_not_ok = standing == stages.NOT_OK and lowest_id and jobs.get(lowest_id)
  local was_aborted = first_not_ok and first_not_ok.status == 'Aborted'
    or standing == stages.SKIPPED and stage.culprit_was_aborted or nil
  local following = stages.get(stage.next)
  if following and following.signal ~= 'go' then
    local signal, culprit = signal_from(id, stage, standing, first_not_ok)
    if signal ~= following.signal or culprit ~= following.culprit then
      following.has_news = true
      advance_later(stage.next)
    end
    following.signal, following.culprit = signal, culprit
    following.culprit_was_aborted = was_aborted
  end
  if stage.records == 0 and not (following and following.signal == 'wait') then
    inputs.free(id, stage)
    db.delete(key.stage .. id)
    db.delete(key.members .. id)
  elseif standing == stages.OK then
    inputs.free(id, stage)
  else
    inputs.set_spare(id, stage, was_aborted)
  end
end

function advance(id)
  local stage = stages.get(id)
  if stage and stage.has_news then
    if tell_a_page(id, stage) then
      return timer.set(id, call.now)
    end
    stage.has_news = nil
    timer.cancel(id)
  end
  if stage then
    pass_on(id, stage)
  end
end

local function note_standing(job)
  stages.set_standing(job)
  advance_later(job.stage)
end

hooks.on_with('stage', 'ended', note_standing)

hooks.on_with('stage', 'reopened', function(job)
  job.skipped = nil
  note_standing(job)
end)

hooks.on_with('stage', 'deleted', function(job)
  advance_later(job.stage)
end)

-- A job that was only skipped is from now on not put back with its chain.
hooks.on('abort', function(request, job)
  if job and job.skipped then
    job.skipped, job.note = nil, request.reason
    note_standing(job)
    return true
  end
end)

hooks.on('check_retry', function(job)
  local stage = stages.get(job.stage)
  if stage and stage.signal == 'skip' then
    return {refused = 'skipped', id = job.id, culprit = stage.culprit}
  end
end)

-- The job that is to blame can change, as others are retried and aborted.
hooks.on('view', function(job, view)
  local culprit = job.skipped and (stages.get(job.stage) or {}).culprit
  view.note = culprit and SKIPPED:format(culprit) or view.note
end)

-- True if the job would wait for ever, because its stage or the one before has lost its record. A
-- stage that came from format 1 does not name the one before.
local function is_cut_off(job)
  if jobs.state(job) == 'chain' then
    local stage = stages.get(job.stage)
    return not stage or stage.signal == 'wait' and stage.previous and not stages.get(stage.previous)
  end
end

local fail_later = rebuild.settle_with('chain', function(id)
  local job = jobs.get(id)
  if is_cut_off(job) then
    salvage.fail(job, 'A record of its chain is missing or cannot be read.')
  end
end)

hooks.on_with('stage', 'reindex', function(job)
  if is_cut_off(job) then
    fail_later(job.id, job.order)
  end
end)

rebuild.index_with('stage', function(id)
  local stage = stages.get(id) or {}
  if stage.has_news then
    timer.set(id, 0)
  end
  if stage.is_spare then
    db.write('SADD', key.spare_inputs, id)
  end
end)
