-- A job as Python shows it: its record, why it waits, and what may be done with it.

local views = ...
local counts = require('jobs.counts')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local lines = require('queues.lines')
local payloads = require('jobs.payloads')
local processes = require('runtime.processes')
local retries = require('jobs.retries')
local shapes = require('shapes')
local state = require('runtime.state')

local function is_read(queue)
  if not db.memo.read_queues then
    db.memo.read_queues = {}
    for _, worker in pairs(processes.live(key.workers)) do
      for _, name in ipairs(worker.queues) do
        db.memo.read_queues[name] = true
      end
    end
  end
  return db.memo.read_queues[queue]
end

local function due(job)
  local earliest = job.step and job.step.due
  if job.chunks and job.chunks.delay then
    for _, step in pairs(db.records(shapes.step, key.steps .. job.id)) do
      earliest = step.due and math.min(step.due, earliest or math.huge) or earliest
    end
  end
  return earliest
end

local function wait(job)
  local reason = not job.ended and jobs.step_state(job)
  if not reason or reason == 'running' then
    return nil
  elseif reason == 'ready' then
    reason = state.is_paused(job.queue) and 'pause' or is_read(job.queue) and 'turn' or 'worker'
    return {reason = reason, backlog = lines.backlog(job.queue)}
  end
  reason = reason == 'reservation' and 'quota' or reason
  local is_beats_duty = reason == 'delay' or reason == 'quota'
  return {reason = reason, needs_beat = is_beats_duty and not next(processes.live(key.beats))}
end

function views.job(job)
  local view = {
    id = job.id, name = job.name, type = job.type, queue = job.queue, status = job.status,
    args = payloads.get(job, 'args') or '{}', result = payloads.get(job, 'result'), note = job.note,
    total = job.total, errors = job.errors, attempts = job.attempts,
    processed = job.total and job.processed - (job.rerun and job.rerun.left or 0),
    parent = job.parent, trigger = job.trigger, scheduled_for = job.scheduled_for, zone = job.zone,
    created = job.created, started = job.started, ended = job.ended,
    due = due(job), wait = wait(job), can_retry = not retries.refusal(job),
  }
  if job.has_counts then
    view.counts, view.counts_cursor = counts.first_page(job.id)
  end
  return view
end
