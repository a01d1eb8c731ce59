-- A job as Python shows it: its whole record, why it waits, and whether it can be retried.

local backlog = require('core.backlog')
local effects = require('core.effects')
local gates = require('core.gates')
local hooks = require('core.hooks')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lines = require('core.lines')
local payloads = require('core.payloads')
local processes = require('core.processes')
local retries = require('core.retries')
local state = require('runtime.state')
local waits = require('core.waits')

---@class Wait The Wait of records.py, which describes the other fields.
---@field reason string

local views = {}

local function wait_of_ready_job(job)
  local line = lines.of(job, job.step)
  local wait = hooks.ask('holds_tier', line.tier)
    or state.is_paused(job.queue) and {reason = 'pause'}
    or (gates.closed(line) or {}).wait
    or {reason = processes.queues_read()[job.queue] and 'turn' or 'worker'}
  wait.backlog = backlog.of_queue(job.queue)
  return wait
end

local function wait_of(job)
  local held_in = not job.ended and jobs.state(job)
  local kind = waits.named[held_in]
  if not kind then
    return held_in == 'ready' and wait_of_ready_job(job) or nil
  end
  local has_no_beat = kind.needs_beat and not next(processes.live(key.beats))
  local wait = {reason = held_in, needs_beat = has_no_beat}
  if kind.explain then
    kind.explain(job, wait)
  end
  return wait
end

function views.status(job)
  return job.ended and job.status or jobs.status(job)
end

function views.job(job)
  local view = {}
  for name, value in pairs(job) do
    view[name] = value
  end
  view.status, view.wait, view.no_retry = views.status(job), wait_of(job), retries.refusal(job)
  view.args, view.result = payloads.get(job, 'args') or '{}', payloads.get(job, 'result')
  view.error_type, view.is_running = indexes.error_type(job), jobs.state(job) == 'running'
  local has_both = job.note and job.remark
  view.note = has_both and ('%s (%s)'):format(job.note, job.remark) or job.note or job.remark
  view.step = nil
  if job.has_counts then
    view.counts, view.counts_cursor = effects.page_of_counts(job.id)
  end
  hooks.run('view', job, view)
  return view
end

return views
