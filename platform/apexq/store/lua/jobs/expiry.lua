-- Past the time at which it expires, a job that has not started or is retrying ends Aborted.
-- A step that only lost its worker runs again all the same.
--
-- A call sets that time. A job's own `lifetime`, or its trigger's, begins only when its turn comes.

local expiry = ...
local batches = require('jobs.batches')
local call = require('runtime.call')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local processes = require('runtime.processes')

function expiry.set(job, time)
  job.expires = time
  db.write('ZADD', key.expiring, time, job.id)
  processes.wake_beat(time)
end

function expiry.begin(job, due)
  local time = job.lifetime and math.max(due or 0, call.now) + job.lifetime or job.expires
  if time then
    expiry.set(job, time)
  end
end

-- For a job that waits for its turn.
function expiry.suspend(job)
  if job.lifetime then
    job.expires = nil
    db.write('ZREM', key.expiring, job.id)
  end
end

-- For one that has ended. A retry by hand never expires, but a skipped job comes back as it was.
function expiry.stop(job)
  if job.expires then
    db.write('ZREM', key.expiring, job.id)
  end
  if not job.skipped then
    job.expires, job.lifetime = nil, nil
  end
end

-- True if it had to abort the job.
function expiry.enforce(job, step)
  if not job.expires or job.expires > call.now or step.state == 'running' then
    return false
  elseif not job.started then
    jobs.conclude(job, 'Aborted', 'It expired before it started.')
  elseif (step.attempt or 0) > (step.losses or 0) then
    local cause = (job.note or ''):match('^Retrying( after .*)') or '.'
    jobs.conclude(job, 'Aborted', 'It expired while it was retrying' .. cause)
  end
  return job.ended ~= nil
end

-- Does one page. True if there may be more.
function expiry.release()
  local ids = db.page_up_to(key.expiring, call.now)
  for _, id in ipairs(ids) do
    local job = jobs.get(id)
    db.write('ZREM', key.expiring, id)
    for _, step in ipairs(job and (job.chunks and batches.open_chunks(job) or {job.step}) or {}) do
      expiry.enforce(job, step)
    end
  end
  db.flush()
  return #ids == call.PAGE
end
