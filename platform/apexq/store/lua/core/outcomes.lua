-- What becomes of a step that stops running. Each function in `outcomes.kinds` is one way to stop,
-- and a feature may add more.

local call = require('runtime.call')
local calls = require('core.calls')
local definitions = require('core.definitions')
local effects = require('core.effects')
local errors = require('core.errors')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local lifecycle = require('core.lifecycle')
local payloads = require('core.payloads')
local steps = require('core.steps')

local outcomes = {kinds = {}}

local kinds = outcomes.kinds
local MAX_LOSSES = 3
local PUT_BACK_FOR, PUT_BACKS = 15 * call.MINUTE, 10 -- both, since a pause would use up the time
local TOO_LATE = 'A step was already committing to the database when the job ended, so it counts.'

-- Doubles with each try, and varies by a quarter either way so that retries do not come in waves.
local function backoff(job, step, first, tries, longest)
  local seed = redis.sha1hex(steps.id(job, step) .. ':' .. tries)
  local jitter = 0.75 + tonumber(seed:sub(1, 4), 16) / 0x20000
  return math.floor(math.min(first * 2 ^ math.min(tries - 1, 40), longest) * jitter)
end

local function run_again_after(job, step, delay)
  steps.postpone(step, delay)
  steps.admit(job, step)
end

local function fail(job, step, failure)
  steps.close(job, step)
  if not hooks.ask('goes_on', job, step, failure) then
    lifecycle.fail(job, step.kind, failure)
  end
end

-- What a success and a checkpoint have in common.
function outcomes.commit(job, step, done)
  if done.counts then
    effects.add_counts(job, done.counts)
  end
  if done.fields then
    payloads.set(job, 'fields', done.fields)
  end
  if done.calls or done.result or done.handed_on then
    hooks.run('storing', job, step, done)
  end
  if done.calls then
    calls.apply_accepted(done.calls, job, step)
  end
end

function kinds.success(job, step, outcome)
  if job.note and not job.ended then
    job.note = nil
  end
  if outcome.result then
    payloads.set(job, 'result', outcome.result)
  end
  effects.set_checkpoint(job, step, nil)
  hooks.run('succeeded', job, step, outcome)
  outcomes.commit(job, step, outcome)
  steps.close(job, step)
  if job.ended then -- one of its calls aborted it, or an abort came too late to stop it
    job.is_done = step.kind ~= 'start' and not step.chunk or nil
    lifecycle.close_if_idle(job)
  elseif not hooks.ask('goes_on', job, step) then
    lifecycle.complete(job)
  end
end

function kinds.error(job, step, outcome)
  local definition = not outcome.final and definitions.named(job.name)
  step.retried = (step.retried or 0) + 1
  if not definition or step.retried > definition.retries then
    return fail(job, step, outcome.error)
  end
  job.note = 'Retrying after ' .. errors.summary(outcome.error)
  hooks.run('retrying', job, step, outcome.error)
  local longest = definition.max_backoff or math.max(definition.backoff, call.HOUR)
  local delay = backoff(job, step, definition.backoff, step.retried, longest)
  delay = math.min(delay, definition.max_backoff or delay)
  run_again_after(job, step, math.max(delay, outcome.delay or 0))
end

-- The job raised Retry.
function kinds.later(job, step, outcome)
  run_again_after(job, step, outcome.delay)
end

-- It was claimed along with others, and the worker did not get to it. It keeps its place.
function kinds.unstarted(job, step)
  steps.move(job, step, 'ready')
end

-- Its worker is stopping. That uses no retry, and without a delay it keeps its place too.
function kinds.handed_back(job, step, outcome)
  if outcome.delay then
    return run_again_after(job, step, outcome.delay)
  end
  steps.move(job, step, 'ready')
end

-- This worker does not know the job, or its fields. Another may, after a deploy.
function kinds.put_back(job, step, outcome)
  job.put_back_since = math.min(job.put_back_since or call.now, call.now)
  step.put_back = (step.put_back or 0) + 1
  local is_hopeless = call.now - job.put_back_since >= PUT_BACK_FOR and step.put_back >= PUT_BACKS
  job.note = 'Waiting for a worker that can run it. ' .. outcome.error.message
  run_again_after(job, step, backoff(job, step, 250, step.put_back, 10000))
  if is_hopeless and jobs.state(job) ~= 'running' then
    lifecycle.fail(job, step.kind, outcome.error)
  end
end

-- Its worker died. If other steps died with it, any of them may be the cause. Workers then run each
-- beside fewer and fewer others, until it ends or is the only one to blame.
function kinds.lost(job, step, outcome)
  step.losses, step.is_suspect = (step.losses or 0) + 1, not outcome.is_to_blame or nil
  if step.losses < MAX_LOSSES or step.is_suspect then
    return steps.move(job, step, 'ready')
  end
  local message = 'The step lost its worker %d times. '
    .. 'Look for a crash, an exit or a lack of memory in it.'
  fail(job, step, {type = 'WorkerLost', message = message:format(step.losses)})
end

-- False if the job was aborted while the step ran, so that its outcome counts for nothing.
function outcomes.record(job, step, outcome)
  if hooks.ask('holds_outcome', step, job, outcome) then
    return true
  end
  local kind = outcome.outcome
  if kind == 'unstarted' or kind == 'put_back' then -- so it was no attempt
    step.attempt, job.attempts = step.attempt - 1, job.attempts - 1
    job.started = job.attempts > 0 and job.started or nil
  elseif job.put_back_since or step.put_back or step.is_suspect then
    job.put_back_since, step.put_back, step.is_suspect = nil, nil, nil
  end
  if outcome.notes then
    hooks.run('noted', job, step, outcome.notes)
  end
  if kind ~= 'success' then
    hooks.run('stopped', job, step, outcome)
  end
  if job.ended and not outcome.is_binding then
    lifecycle.abandon(job, step)
    lifecycle.close_if_idle(job)
    return false
  elseif job.ended or outcome.remark then
    job.remark = job.ended and TOO_LATE or outcome.remark
  end
  kinds[kind](job, step, outcome)
  return true
end

return outcomes
