-- Makes a step and its database transaction commit together, in two phases.
--
-- The worker inserts a row with a new id, the *receipt*, into the transaction. It then *prepares*:
-- it stores here the success or the checkpoint that goes with that transaction. Only then does it
-- commit the database, and afterwards it *confirms* the receipt here.
--
-- If the step stops in any other way once it has prepared, it is *in doubt*. It then goes on
-- counting as running, so nothing can rerun it or close its job, until a beat has asked the
-- database for the receipt. If the row is there, what was prepared takes effect.

local call = require('runtime.call')
local checkpoints = require('core.checkpoints')
local db = require('runtime.db')
local errors = require('core.errors')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local outcomes = require('core.outcomes')
local salvage = require('core.salvage')
local steps = require('core.steps')

-- The first is no index, since beats delete the row of any receipt that it lacks.
key.define_records({'receipts'}) -- hash: receipt -> the id of the step that has prepared it
key.define_indexes({'in_doubt'}) -- zset: '<receipt> <database>' by when its step stopped

---@class Prepared
---@field receipt string
---@field database string its name
---@field effects Outcome|Checkpoint
---@field ending? Outcome how the step stopped, if it is in doubt
---@field since? integer and when

---@class Step
---@field prepared? Prepared

---@class Job
---@field in_doubt? integer how many of its steps are

local receipts = {}

local IN_DOUBT = 'A step stopped while it was committing to the database. '
  .. 'A beat will find out whether that commit happened.'
local LATE_ERROR = 'A step had committed to the database, so it succeeded in spite of '

local function entry_of(prepared)
  return prepared.receipt .. ' ' .. prepared.database
end

local function index(job, step)
  local prepared = step.prepared
  db.write('HSET', key.receipts, prepared.receipt, steps.id(job, step))
  if prepared.ending then
    db.write('ZADD', key.in_doubt, prepared.since, entry_of(prepared))
  end
end

function receipts.prepare(job, step, receipt, database, effects)
  step.prepared = {receipt = receipt, database = database, effects = effects}
  index(job, step)
end

-- True if the step had prepared this receipt. The caller then applies the effects, come what may.
function receipts.confirm(step, receipt)
  if step.prepared and step.prepared.receipt == receipt then
    db.write('HDEL', key.receipts, receipt)
    step.prepared = nil
    return true
  end
end

hooks.on_with('prepared', 'holds_outcome', function(step, job, outcome)
  if receipts.confirm(step, outcome.receipt) then
    outcome.is_binding = true
    return false
  elseif not step.prepared.ending then
    step.prepared.ending, step.prepared.since = outcome, call.now
    job.in_doubt = (job.in_doubt or 0) + 1
    index(job, step)
    if not job.ended then
      jobs.file_as_running(job) -- since no lease lists it any more
    end
  end
  return true
end)

local function leave_doubt(job, step)
  local prepared = step.prepared
  job.in_doubt = job.in_doubt > 1 and job.in_doubt - 1 or nil
  db.write('ZREM', key.in_doubt, entry_of(prepared))
  receipts.confirm(step, prepared.receipt)
end

-- Only a damaged job can lose a step that has prepared.
hooks.on_with('damaged', 'moved', function(job, step)
  if step.prepared and step.prepared.ending then
    leave_doubt(job, step)
  elseif step.prepared then
    receipts.confirm(step, step.prepared.receipt)
  end
end)

-- Returns the job's id, if the receipt's step was in doubt.
function receipts.resolve(receipt, is_committed)
  local id, job, step = db.read('HGET', key.receipts, receipt), nil, nil
  if id then
    job, step = salvage.step(id, 'running')
  end
  local prepared = step and step.prepared
  if not (prepared and prepared.ending and prepared.receipt == receipt) then
    return nil
  end
  leave_doubt(job, step)
  local outcome, effects = prepared.ending, prepared.effects
  if is_committed and effects.checkpoint then
    checkpoints.apply(job, step, effects)
  elseif is_committed then
    effects.remark = outcome.error and LATE_ERROR .. errors.summary(outcome.error) or effects.remark
    effects.notes, effects.is_binding, outcome = outcome.notes, true, effects
  end
  outcomes.record(job, step, outcome)
  return job.id
end

-- A random page, so that a transaction which stays open cannot hide the others.
function receipts.in_doubt(database)
  local found = {}
  for _, entry in ipairs(db.read('ZRANDMEMBER', key.in_doubt, call.PAGE)) do
    local receipt, its_database = entry:match('^(%S+) (.*)')
    found[#found + 1] = its_database == database and receipt or nil
  end
  return found
end

-- Those of some receipts whose rows must stay, since a step has yet to be confirmed or resolved.
function receipts.needed(among)
  local found = {}
  for place, id in ipairs(db.read('HMGET', key.receipts, unpack(among))) do
    found[#found + 1] = id and among[place] or nil
  end
  return found
end

hooks.on('reindex', function(job)
  for _, step in ipairs(jobs.state(job) == 'running' and steps.of(job) or {}) do
    if step.prepared then
      index(job, step)
    end
  end
end)

hooks.on_with('in_doubt', 'view', function(_, view)
  view.note = IN_DOUBT
end)

hooks.on('health', function(health)
  local entry, since = db.first(key.in_doubt)
  health.in_doubt = entry
    and {steps = db.read('ZCARD', key.in_doubt), since = since, database = entry:match(' (.*)')}
end)

return receipts
