-- Deleting ended jobs.

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local endings = require('core.endings')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local salvage = require('core.salvage')

local retention = {}

-- Clears away what is left of a job whose record is lost.
local function stand_in(index, id)
  local job = salvage.stand_in(id)
  damage.report(('The record of the ended job %s (%s) was missing.'):format(id, job.name))
  db.write('ZREM', index, id)
  for _, group in ipairs(db.read('ZRANGE', key.failures, 0, call.PAGE - 1, 'REV')) do
    indexes.leave_group(group, id)
  end
  return job
end

-- Deletes some jobs of one of the `ended:` indexes.
function retention.delete(index, ids)
  for _, id in ipairs(ids) do
    lifecycle.delete(jobs.get(id) or stand_in(index, id))
  end
end

-- Deletes one page of the jobs that are too old or too many, but none that ended in the last hour.
-- True if there may be more.
function retention.trim(sort, ended_before, most)
  local index = endings.zset(sort)
  local too_old = db.read('ZCOUNT', index, '-inf', ended_before)
  local count = math.min(math.max(too_old, endings.count(sort) - most), call.PAGE)
  local ids = db.page_up_to(index, call.now - call.HOUR, count)
  retention.delete(index, ids)
  return #ids == call.PAGE
end

return retention
