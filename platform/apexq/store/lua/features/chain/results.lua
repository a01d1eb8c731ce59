-- The results that one stage hands to the next. They are kept with the stage that reads them, as
-- its
-- *inputs*, so deleting the job that made one takes nothing away.

local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local payloads = require('core.payloads')
local pressure = require('runtime.pressure')
local results = require('core.results')
local stages = require('features.chain.stages')

key.define_records({'inputs:'}) -- <stage id> hash: place in the stage before -> that job's result
key.define_indexes({'spare_inputs'}) -- set of the stages that have `is_spare`

---@class Stage: Reader
---@field inputs? integer how many results the stage before has for it, while a job may need them
---@field is_spare? true an abort has ended it, so its inputs are deleted if memory gets tight

---@class Job
---@field handed_on? string|true its result as the next stage is to read it, until the job is ok

local inputs = {}

function inputs.set_spare(id, stage, is_spare)
  is_spare = is_spare and stage.inputs and not stage.gave_up_results or nil
  if is_spare ~= stage.is_spare then
    stage.is_spare = is_spare
    db.write(is_spare and 'SADD' or 'SREM', key.spare_inputs, id)
  end
end

function inputs.free(id, stage)
  if stage.inputs then
    stage.inputs = nil
    db.delete(key.inputs .. id)
    inputs.set_spare(id, stage, false)
  end
end

hooks.on_with('stage', 'describe', function(job, _, claim)
  claim.stage = job.stage
end)

hooks.on_with('stage', 'succeeded', function(job, step, outcome)
  if (outcome.handed_on or job.handed_on) and not step.chunk then
    payloads.set(job, 'handed_on', outcome.handed_on)
  end
end)

-- Inputs stay until their stage has run, so they must leave that stage room to do so.
hooks.on_with('handed_on', 'ended', function(job)
  if jobs.is_ok(job) then
    local stage = stages.get(job.stage)
    local reader = stage and stages.get(stage.next)
    if reader and reader.inputs then
      local max, text = pressure.last().max, payloads.get(job, 'handed_on')
      local most_bytes = max > 0 and max / 2 or math.huge
      results.keep(reader, key.inputs .. stage.next, job.place, text, most_bytes)
    end
    payloads.set(job, 'handed_on', nil)
  end
end)

hooks.on('trim', function(retention)
  local id = retention.is_tight and db.read('SRANDMEMBER', key.spare_inputs)
  if id then
    local stage = stages.get(id) or {is_spare = true}
    results.give_up(stage, key.inputs .. id)
    inputs.set_spare(id, stage, false)
    return true
  end
end)

return inputs
