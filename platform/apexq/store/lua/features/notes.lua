-- What a step says of itself: its progress, and the lines of its log. They count however it ends.

local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local pressure = require('runtime.pressure')

key.define_records({'log:'}) -- <job id> list: the latest lines of ctx.log

---@class Job
---@field progress? number[] what is done, and perhaps of how much
---@field log? Log

---@class Log
---@field lines integer how many so far, including the oldest ones that were dropped
---@field bytes integer the size of those that are kept
---@field lost? integer how many more were never stored, because Redis was full

---@class Step
---@field logged? integer grows with each line of its log

local notes = {}

local MOST_LINES, MOST_BYTES = 200, 32 * 1024

local function trim(job)
  local excess = db.read('LLEN', key.log .. job.id) - MOST_LINES
  while excess > 0 or job.log.bytes > MOST_BYTES do
    local oldest = db.read('LPOP', key.log .. job.id)
    job.log.bytes, excess = oldest and job.log.bytes - #oldest or 0, excess - 1
  end
end

local function append(job, line)
  local log = job.log
  pressure.measure(#line)
  if pressure.mark() < pressure.FULL then
    log.lines, log.bytes = log.lines + 1, log.bytes + #line
    db.write('RPUSH', key.log .. job.id, line)
  else
    log.lost = (log.lost or 0) + 1
  end
end

-- A line may be sent twice, so the lines are numbered: `logged` is how many the attempt has made.
---@param said {attempt: integer, logged: integer, lines: string[], progress?: number[]}
function notes.keep(job, step, said)
  local last = said.attempt * 2 ^ 32 + said.logged
  local new = math.min(last - (step.logged or 0), said.logged)
  if new > 0 then
    job.log = job.log or {lines = 0, bytes = 0}
    -- The worker holds only its latest lines, so it may have dropped some before sending.
    job.log.lines = job.log.lines + math.max(new - #said.lines, 0)
    for i = math.max(#said.lines - new, 0) + 1, #said.lines do
      append(job, said.lines[i])
    end
  end
  step.logged, job.progress = math.max(last, step.logged or 0), said.progress or job.progress
  if job.log and (job.log.lines > MOST_LINES or job.log.bytes > MOST_BYTES) then
    trim(job)
  end
end

hooks.on('noted', notes.keep)

hooks.on('reopened', function(job)
  job.progress = nil
end)

hooks.on('deleted', function(job)
  if job.log or job.damaged then
    db.delete(key.log .. job.id)
  end
end)

return notes
