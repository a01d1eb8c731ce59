-- Closed jobs in the order in which they ended, for retention. They are of two sorts, 'ok' and
-- 'not-ok', and each sort has a zset.
--
-- Most jobs are ok, and a list takes a quarter of a zset's memory. So an ok job first joins a list,
-- and moves to the zset shortly before it is deleted. The list is always in order. A job that would
-- break the order, as after the clock was set back, goes straight to the zset.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')

key.define_indexes({
  'ended:', -- ok, not-ok or triggers; zset: id by time of ending
  'newer_ok', -- list, oldest first: each job's time of ending, followed by its id
})

---@class Counters
---@field last_ok? integer no time in the list is later than this

local endings = {}

local PAGE_OF_LIST = 2 * call.PAGE

local function zset_of(job)
  return key.ended .. (jobs.is_ok(job) and 'ok' or 'not-ok')
end

-- A rebuild may meet a job twice, so it uses only the zsets.
function endings.add(job)
  local totals = counters.get()
  if jobs.is_ok(job) and job.ended >= (totals.last_ok or 0) and not call.state.rebuild then
    totals.last_ok = job.ended
    db.write('RPUSH', key.newer_ok, db.as_text(job.ended), job.id)
  else
    db.write('ZADD', zset_of(job), db.as_text(job.ended), job.id)
  end
end

-- The job cannot be in the list: an ok job is never reopened, and is deleted only from the zset.
function endings.remove(job)
  db.write('ZREM', zset_of(job), job.id)
end

local function copy_to_zset(first, last)
  local page = db.read('LRANGE', key.newer_ok, first, last)
  for i = 1, #page, 2 do
    db.write('ZADD', key.ended .. 'ok', page[i], page[i + 1])
  end
end

-- Returns the zset of a sort, after making sure that it has the oldest page of those jobs.
function endings.zset(sort)
  local zset = key.ended .. sort
  local next_time = sort == 'ok' and db.read('LINDEX', key.newer_ok, 0)
  if next_time and db.read('ZCOUNT', zset, '-inf', next_time) < call.PAGE then
    copy_to_zset(0, PAGE_OF_LIST - 1)
    db.write('LTRIM', key.newer_ok, PAGE_OF_LIST, -1)
  end
  return zset
end

function endings.count(sort)
  local in_zset = db.read('ZCARD', key.ended .. sort)
  return in_zset + (sort == 'ok' and db.read('LLEN', key.newer_ok) / 2 or 0)
end

-- After the clock was set back, this moves a page of the times that lie ahead to the zset, where
-- they can be changed. True if there may be more.
function endings.move_those_ahead()
  local last_time = tonumber(db.read('LINDEX', key.newer_ok, -2))
  counters.get().last_ok = last_time
  if last_time and last_time > call.now then
    copy_to_zset(-PAGE_OF_LIST, -1)
    db.write('LTRIM', key.newer_ok, 0, -PAGE_OF_LIST - 1)
    return true
  end
end

return endings
