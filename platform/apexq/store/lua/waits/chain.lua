-- A job of a chain exists from the start, and waits for its stage's signal. That is `go` once the
-- stage before is ok, and from then on. It is `skip` while that stage has ended otherwise, and is
-- taken back if a job there is retried.
--
-- One call tells only a page of jobs, since a stage may be wide and a chain long. The rest are told
-- as their neighbours end, or by a beat.

local chain = ...
local call = require('runtime.call')
local db = require('runtime.db')
local expiry = require('jobs.expiry')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local processes = require('runtime.processes')
local results = require('jobs.results')
local salvage = require('jobs.salvage')
local stages = require('jobs.stages')
local steps = require('jobs.steps')

local SKIPPED = 'Not run: %s, earlier in its chain, was not ok.'
local CONCERNED = {
  go = {stages.SKIPPED, stages.WAITING}, skip = {stages.WAITING}, wait = {stages.SKIPPED},
}

function chain.try(job)
  local stage = job.stage and stages.get(job.stage)
  return not stage or stage.signal == 'go'
end

function chain.park(job)
  stages.file(job, stages.WAITING)
  expiry.suspend(job)
end

function chain.withdraw(job)
  stages.file(job, stages.STARTED)
  expiry.begin(job)
end

-- The job to blame can change, as others are retried and aborted.
function chain.why_skipped(job)
  local culprit = job.skipped and (stages.get(job.stage) or {}).culprit
  return culprit and SKIPPED:format(culprit)
end

local function tell(job, stage)
  if job.skipped then
    jobs.reopen(job)
    expiry.begin(job)
    steps.admit(job, steps.open_first(job))
  elseif job.ended then -- it was found damaged
    stages.file(job, stages.NOT_OK)
  elseif stage.signal == 'skip' then
    job.skipped = true
    jobs.conclude(job, 'Aborted', chain.why_skipped(job))
  else
    steps.admit(job, job.step)
  end
end

-- True if there may be more to tell.
local function tell_a_page(id, stage)
  for _, standing in ipairs(CONCERNED[stage.signal]) do
    local members = stages.members(id, standing, math.max(call.PAGE - call.jobs_told, 0))
    for _, member in ipairs(members) do
      local job = salvage.expect(member)
      job.stage = id
      tell(job, stage)
    end
    call.jobs_told = call.jobs_told + math.max(#members, 1)
    if call.jobs_told >= call.PAGE then
      return true
    end
  end
end

-- For the next stage; with `skip`, also who is to blame.
local function signal_from(stage, standing, hindmost_id)
  if standing <= stages.STARTED then
    return 'wait'
  elseif standing == stages.OK or stage.continues then
    return stage.signal == 'go' and 'go' or 'wait'
  elseif standing == stages.SKIPPED then
    return 'skip', stage.culprit
  end
  local job = hindmost_id and jobs.get(hindmost_id)
  return 'skip', job and ('%s (%s)'):format(job.name, job.id) or 'a job'
end

local function pass_on(id)
  local stage, standing, hindmost_id = stages.get(id), stages.hindmost(id)
  local following = stages.get(stage.next)
  if following and following.signal ~= 'go' then
    local signal, culprit = signal_from(stage, standing, hindmost_id)
    if signal ~= following.signal or culprit ~= following.culprit then
      following.has_news = true
      chain.advance(stage.next)
    end
    following.signal, following.culprit = signal, culprit
  end
  if stage.records == 0 and not (following and following.signal == 'wait') then
    stages.delete(id)
  elseif standing == stages.OK then
    results.free_inputs(id, stage)
  end
end

local function advance(id)
  local stage = stages.get(id)
  if stage and stage.has_news then
    if tell_a_page(id, stage) then
      db.write('ZADD', key.chained, 'NX', call.now, id)
      return processes.wake_beat(call.now)
    end
    stage.has_news = nil
    db.write('ZREM', key.chained, id)
    db.flush()
  end
  return stage and pass_on(id)
end

function chain.advance(stage_id)
  db.afterwards(key.stage .. stage_id, advance, stage_id)
end

-- Told when a job ends, or is reopened.
function chain.note(job)
  if job.stage then
    stages.file(job, stages.standing_of(job))
    chain.advance(job.stage)
  end
end

function chain.release()
  local id = db.first(key.chained)
  if id then
    db.write('ZREM', key.chained, id)
    chain.advance(id)
  end
  return id ~= nil
end
