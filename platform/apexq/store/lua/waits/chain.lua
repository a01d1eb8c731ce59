-- A job of a chain exists from the start, and waits until all its predecessors are ok. If one ends
-- otherwise it is skipped, and if that one is retried it waits again.
--
-- Such news travels down a chain a page at a time, since a chain may be long.

local chain = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local salvage = require('jobs.salvage')
local shapes = require('shapes')
local steps = require('jobs.steps')

local SKIPPED = 'Not run: %s (%s), earlier in its chain, was not ok.'

function chain.link(job, awaits, successors)
  job.awaits = awaits
  if successors then
    job.has_successors = true
    db.put({ids = successors}, key.successors, job.id)
  end
end

function chain.try(job)
  return not job.awaits
end

-- Its predecessors know where it is.
function chain.park() end
function chain.withdraw() end

function chain.tell_successors(job)
  if job.has_successors then
    db.write('ZADD', key.chained, counters.next_order(), job.id)
    db.afterwards('chain', chain.release)
  end
end

local function follow(job, predecessor)
  if predecessor.ended and not jobs.is_ok(predecessor) then
    if not job.ended then
      job.skipped = true
      local note = SKIPPED:format(predecessor.name, predecessor.id)
      jobs.conclude(job, 'Aborted', predecessor.skipped and predecessor.note or note)
    end
    return
  end
  if job.skipped then
    jobs.reopen(job)
    steps.admit(job, steps.open_first(job))
  end
  if predecessor.ended and job.awaits then
    job.awaits = job.awaits > 1 and job.awaits - 1 or nil
    if not job.ended then
      steps.admit(job, job.step)
    end
  end
end

function chain.release()
  for _ = 1, call.PAGE do
    local id = db.first(key.chained)
    if not id then
      return false
    end
    local predecessor = salvage.expect(id)
    db.write('ZREM', key.chained, id)
    local successors = db.record(shapes.successors, key.successors, id)
    for _, successor in ipairs(successors and successors.ids or {}) do
      local job = salvage.expect_unless_deleted(successor)
      if job then
        follow(job, predecessor)
      end
    end
    db.flush()
  end
  return true
end
