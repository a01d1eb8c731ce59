-- A chain is a list of stages. Each has one job, or many that run side by side.
--
-- A stage sorts its members by their *standing*, so the first of them tells how the whole stage
-- stands. A member stays listed after its job is deleted, and the stage goes with the last job.

local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')

key.define_records({
  'stage:', -- <id> Stage
  'members:', -- <stage id> zset: job id by its standing, and then its place
})
key.define_indexes({'stage_of'}) -- hash: job id -> stage id, in case the job's record is lost

---@class Stage
---@field previous? string
---@field next? string
---@field continues? true the next one starts however this one ends
---@field signal 'wait'|'go'|'skip' what its jobs are to do
---@field culprit? string names the jobs that they are skipped for
---@field culprit_was_aborted? true
---@field has_news? true some of them may not have been told of the signal
---@field size integer
---@field records integer how many of its jobs have not been deleted
local SHAPE = {signal = 'string', size = 'number', records = 'number'}

---@class Job
---@field stage? string
---@field place? integer in that stage, from 1
---@field skipped? true it was aborted because an earlier stage was not ok

local stages = {}

stages.WAITING, stages.STARTED, stages.NOT_OK, stages.SKIPPED, stages.OK = 0, 1, 2, 3, 4
stages.NAMES = {[0] = 'waiting', 'started', 'not_ok', 'skipped', 'ok'}

local PLACES = 2 ^ 32

---@return Stage?
function stages.get(id)
  return id and db.record(SHAPE, key.stage .. id)
end

-- Without `standing`, it is the one that follows from how the job has ended, if it has.
function stages.set_standing(job, standing)
  standing = standing or not job.ended and stages.STARTED or jobs.is_ok(job) and stages.OK
    or job.skipped and stages.SKIPPED or stages.NOT_OK
  db.write('ZADD', key.members .. job.stage, standing * PLACES + (job.place or 0), job.id)
end

local function scores_of(standing)
  return standing * PLACES, (standing + 1) * PLACES - 1
end

-- The ids of a few members with this standing: the first ones, or those from an offset on.
function stages.members(id, standing, count, offset)
  local from, to = scores_of(standing)
  return db.read('ZRANGE', key.members .. id, from, to, 'BYSCORE', 'LIMIT', offset or 0, count)
end

function stages.count(id, standing)
  return db.read('ZCOUNT', key.members .. id, scores_of(standing))
end

-- The lowest standing among the members, and the id of the first member that has it.
function stages.lowest(id)
  local job_id, score = db.first(key.members .. id)
  return score and math.floor(score / PLACES) or stages.NOT_OK, job_id
end

local function index(job)
  if job.stage then
    db.put(job.stage, key.stage_of, job.id)
    stages.set_standing(job)
  end
end

-- The call of a stage's first job brings the stage's record.
hooks.on('created', function(job, request)
  if request.stage then
    local stage = request.new_stage and db.put(request.new_stage, key.stage .. request.stage)
      or stages.get(request.stage)
    stage.size, stage.records = (stage.size or 0) + 1, (stage.records or 0) + 1
    job.stage, job.place = request.stage, stage.size
    index(job)
  end
end)

hooks.on_with('stage', 'deleted', function(job)
  local stage = stages.get(job.stage) or {records = 1}
  stage.records = stage.records - 1
  db.put(nil, key.stage_of, job.id)
  if job.skipped then -- it can no longer be put back
    stages.set_standing(job, stages.NOT_OK)
  end
end)

hooks.on('reindex', index)

hooks.on('recall', function(job)
  job.stage = db.text(key.stage_of, job.id)
end)

return stages
