-- A job as Python shows it: its record, why it waits, and what may be done with it.

local views = ...
local chain = require('waits.chain')
local counts = require('jobs.counts')
local db = require('runtime.db')
local gates = require('queues.gates')
local indexes = require('jobs.indexes')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local lines = require('queues.lines')
local payloads = require('jobs.payloads')
local processes = require('runtime.processes')
local retries = require('jobs.retries')
local shapes = require('shapes')
local shares = require('quota.shares')
local stages = require('jobs.stages')
local state = require('runtime.state')
local throttles = require('queues.throttles')

local function due(job)
  local earliest = job.step and job.step.due
  if job.chunks and job.chunks.delay then
    for _, step in pairs(db.records(shapes.step, key.steps .. job.id)) do
      earliest = step.due and math.min(step.due, earliest or math.huge) or earliest
    end
  end
  return earliest
end

local function wait_of_ready_step(job)
  local gate, opens_at = gates.closed_for(job.name, job.tenant)
  local wait = {backlog = lines.backlog(job.queue)}
  if state.is_paused(job.queue) then
    wait.reason = 'pause'
  elseif gate == gates.of_pause(job.name) then
    wait.reason = 'job_pause'
  elseif gate then
    wait.reason, wait.limit = 'throttle', throttles.name_of(gate)
    wait.opens_at = opens_at < math.huge and opens_at or nil
  else
    wait.reason = processes.queues_read()[job.queue] and 'turn' or 'worker'
  end
  return wait
end

local function wait(job)
  local reason = not job.ended and jobs.step_state(job)
  if not reason or reason == 'running' then
    return nil
  elseif reason == 'ready' then
    return wait_of_ready_step(job)
  end
  reason = reason == 'reservation' and 'quota' or reason
  local is_beats_duty = reason == 'delay' or reason == 'quota' or reason == 'memory'
  local found = {reason = reason}
  found.needs_beat = is_beats_duty and not next(processes.live(key.beats))
  if reason == 'quota' then
    found.limit, found.opens_at = shares.limit_met(job), shares.next_expiry_awaited()
  elseif reason == 'slot' then
    found.position = (db.read('ZRANK', key.flex, job.id) or 0) + 1
  elseif reason == 'overlap' then
    found.job_id = db.first(key.open_jobs .. job.requested_of)
  elseif reason == 'chain' then
    local previous = (stages.get(job.stage) or {}).previous
    found.job_id = previous and select(2, stages.hindmost(previous))
  end
  return found
end

function views.job(job)
  local view = {
    id = job.id, name = job.name, type = job.type, queue = job.queue, status = job.status,
    args = payloads.get(job, 'args') or '{}', result = payloads.get(job, 'result'),
    note = chain.why_skipped(job) or job.note or job.remark,
    priority = job.priority, tenant = job.tenant, tags = job.tags, headers = job.headers,
    error_type = indexes.error_type(job), progress = job.progress,
    total = job.total, errors = job.errors, attempts = job.attempts,
    processed = job.total and job.processed - (job.rerun and job.rerun.left or 0),
    parent = job.parent, trigger = job.trigger, scheduled_for = job.scheduled_for, zone = job.zone,
    created = job.created, started = job.started, ended = job.ended,
    expires = job.expires, due = due(job), wait = wait(job), no_retry = retries.refusal(job),
  }
  if job.has_counts then
    view.counts, view.counts_cursor = counts.page(job.id)
  end
  return view
end
