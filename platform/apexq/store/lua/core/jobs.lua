-- A job's record, and its status. lifecycle.lua creates and ends jobs.
--
-- An open job's status follows from its steps, so no script can leave it wrong. When a script ends,
-- each job that it has loaded is filed in the status index that now fits it. A *filing* is a
-- status, with three refinements:
--
-- * 'CompletedWithErrors' is apart from 'Completed'.
-- * A job with a ready step also has that step's tier, as in 'Queued/run'. A whole tier can then
--   read as Holding while the quota is used up, without any job being moved.
-- * A claim does not move a job, and searches find the running ones through their leases. A wide
--   worker has too many steps for that, so its claims do.

local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local tables = require('runtime.tables')
local waits = require('core.waits')

key.define_records({'job:'}) -- <id> Job
key.define_indexes({
  'names', -- set of the names that jobs have
  'by_status:', -- <filing>:<job name> zset: job id by order
})

---@class Job Features add fields of their own, which they describe where they use them.
---@field id string
---@field name string
---@field type string
---@field queue string
---@field order integer its place among all jobs
---@field status string its final status or, while it is open, its filing
---@field args string|true see payloads.lua, as for the next two
---@field fields? string|true
---@field result? string|true
---@field note? string what last went wrong
---@field remark? string what a user should know though nothing failed, such as a dropped change
---@field created integer
---@field started? integer
---@field ended? integer
---@field step? Step its open step; for a batch that is running chunks, the finish that follows them
---@field chunks? table<string, integer> how many open chunks are in each state
---@field inline_chunks? Step[] a few of its open chunks; any others are in the hash `steps:<id>`
---@field total? integer a batch's number of chunks, once its start has succeeded
---@field attempts? integer the starts of all its steps
---@field generation? integer how often it was reopened
---@field last_request? string the last call that retried it, or aborted it among many
---@field is_done? true it was aborted, yet its last step succeeded, so a retry only completes it
---@field put_back_since? integer since when no worker has been able to run it
---@field damaged? true some of its records were lost, so it cannot be retried
---@field by_ref? true its producer knew only its name
---@field has_own_queue? true the producer chose the queue all the same
---@field priority? integer
---@field tenant? string
---@field tags? string[]
---@field headers? string JSON
---@field parent? string
---@field depth? integer
---@field max_depth? integer
---@field run? RunRef the run of a schedule that it is part of
---@field free? true it costs no quota
local SHAPE = {name = 'string', type = 'string', queue = 'string', order = 'number'}

local jobs = {}

jobs.BATCH = 'BatchApex'
jobs.IS_FINAL = {Completed = true, CompletedWithErrors = true, Failed = true, Aborted = true}
jobs.FILINGS = {
  'Holding', 'Queued', 'Queued/job', 'Queued/run',
  'Preparing', 'Processing', 'Processing/batch', 'Processing/run',
  'Completed', 'CompletedWithErrors', 'Failed', 'Aborted',
}

function jobs.is_ok(job)
  return job.status == 'Completed' and not job.errors
end

-- Whose turn the job takes: its tenant's, that of all runs, or that of all other jobs.
function jobs.owner(job)
  return job.tenant and '=' .. job.tenant or job.run and 'runs' or ''
end

-- A step's claim on the quota: 'run', then 'batch' (one that is under way), then 'job'. A step is
-- 'free' if it costs nothing, or has been charged already.
function jobs.tier(job, step)
  if job.free or step and step.charged then
    return 'free'
  end
  return job.run and 'run' or job.total and 'batch' or 'job'
end

-- The state of the job's open step. Among a batch's chunks it is the one that says most: running,
-- then a wait that reads as Holding, then ready.
function jobs.state(job)
  local chunks = job.chunks
  if not chunks then
    return job.step and job.step.state
  elseif chunks.running then
    return 'running'
  end
  for _, wait in ipairs(waits.in_order) do
    if chunks[wait.name] and not wait.is_queued then
      return wait.name
    end
  end
  return chunks.ready and 'ready' or next(chunks)
end

-- The filing that the job's record gives. For an open job that is where the index has it now.
function jobs.filed_as(job)
  return job.status == 'Completed' and job.errors and 'CompletedWithErrors' or job.status
end

local function filing_of_open(job)
  local state, status = jobs.state(job), job.total and 'Processing' or 'Queued'
  if state == 'running' then
    return job.status or status
  elseif state == 'ready' then
    local tier = jobs.tier(job, job.step)
    return tier == 'free' and status or status .. '/' .. tier
  end
  return waits.named[state] and waits.named[state].is_queued and status or 'Holding'
end

-- The status of the jobs under a filing, other than those that are running.
function jobs.status_under(filing)
  local status, tier = filing:match('^(%a+)/(%a+)')
  return tier and (hooks.ask('holds_tier', tier) and 'Holding' or status) or filing
end

-- The job's status as a search knows it, with 'CompletedWithErrors' apart.
function jobs.status(job)
  if job.ended then
    return jobs.filed_as(job)
  elseif jobs.state(job) == 'running' then
    return job.step.kind == 'start' and 'Preparing' or 'Processing'
  end
  return jobs.status_under(filing_of_open(job))
end

function jobs.file_as_running(job)
  job.status = jobs.status(job)
end

function jobs.status_index(filing, name)
  return key.by_status .. filing .. ':' .. name
end

-- Remembers where the index has the job: nowhere, if `filing` is false.
function jobs.track(job, filing)
  local tracked = call.memo.jobs or tables.with_room_for_2_of_each()
  call.memo.jobs = tracked
  if tracked[job] == nil then
    tracked[#tracked + 1] = job
  end
  tracked[job] = filing
end

---@return Job?
function jobs.get(id)
  local job = db.record(SHAPE, key.job .. id)
  if job and not job.id then
    job.id = id
    jobs.track(job, jobs.filed_as(job) or false)
  end
  return job
end

function jobs.is_readable(id)
  return db.record(SHAPE, key.job .. id) ~= nil
end

---@param filing? string where the index has the job already
function jobs.add(job, filing)
  jobs.track(job, filing or false)
  return db.put(job, key.job .. job.id)
end

function jobs.remove(job)
  local filing = call.memo.jobs[job]
  if filing then
    db.write('ZREM', jobs.status_index(filing, job.name), job.id)
  end
  call.memo.jobs[job] = nil
  db.put(nil, key.job .. job.id)
end

function jobs.update_status_indexes()
  local tracked, last_name = call.memo.jobs, nil
  for i = 1, tracked and #tracked or 0 do
    local job = tracked[i]
    local old = tracked[job]
    if not job.ended then
      job.status = filing_of_open(job)
    end
    local new = jobs.filed_as(job)
    if old ~= nil and old ~= new then
      if old then
        db.write('ZREM', jobs.status_index(old, job.name), job.id)
      elseif job.name ~= last_name then
        last_name = job.name
        db.write('SADD', key.names, job.name)
      end
      db.write('ZADD', jobs.status_index(new, job.name), db.as_text(job.order), job.id)
    end
  end
end

return jobs
