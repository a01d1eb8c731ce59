-- Looking up an id that an index has. If the job's records turn out to be lost or damaged, the job
-- ends Failed, so that its chain, its schedule and its error handlers all hear of it.

local counters = require('core.counters')
local damage = require('runtime.damage')
local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local steps = require('core.steps')

local salvage = {}

salvage.LOST = 'A record of it is missing or cannot be read.'

local function look_up(id)
  for _, name in ipairs(db.read('SMEMBERS', key.names)) do
    for _, filing in ipairs(jobs.FILINGS) do
      local order = db.read('ZSCORE', jobs.status_index(filing, name), id)
      if order then
        return name, tonumber(order), filing
      end
    end
  end
  return 'unknown', counters.next_order()
end

-- Replaces a lost record with what the indexes still know of it.
function salvage.stand_in(id, name, order, filing)
  if not name then
    name, order, filing = look_up(id)
  end
  local job = jobs.add({
    id = id, name = name, type = 'Queueable', queue = '', args = '{}', damaged = true,
    order = order, created = math.floor(order / 1000),
  }, filing)
  hooks.run('recall', job)
  return job
end

function salvage.fail(job, problem)
  local report = 'Job %s (%s) has been marked as Failed. %s %s'
  damage.report(report:format(job.id, job.name, problem, damage.REPAIR))
  job.damaged = true
  for _, step in ipairs(steps.of(job)) do
    if step.chunk then
      steps.close(job, step)
    end
  end
  job.chunks = nil
  db.delete(key.steps .. job.id)
  if job.ended then
    return lifecycle.close_if_idle(job)
  end
  local failure = {type = 'DamagedRecord', message = problem .. ' Submit the job again.'}
  lifecycle.fail(job, job.step and job.step.kind or 'execute', failure)
end

function salvage.lacks_chunks(job)
  local missing = (job.step and 1 or 0) - (job.chunks and #steps.of(job) or 1)
  for _, count in pairs(job.chunks or {}) do
    missing = missing + count
  end
  return missing > 0
end

---@return Job
function salvage.job(id)
  local job = jobs.get(id)
  if not job then
    job = salvage.stand_in(id)
    salvage.fail(job, salvage.LOST)
  end
  return job
end

-- The job and the step with this id, if the step is still in that state.
---@return Job?, Step?
function salvage.step(id, state)
  local job_id, chunk = steps.job_id(id)
  local job = jobs.get(job_id) or salvage.job(job_id)
  local step = job.step
  if chunk then
    step = job.chunks and steps.chunk(job, chunk)
  end
  if step and step.state == state then
    return job, step
  elseif not step and salvage.lacks_chunks(job) then
    salvage.fail(job, salvage.LOST)
  end
end

return salvage
