-- How many jobs have ended in each way, for metrics and charts. The sums are noted once a minute,
-- so that no job pays for the charts.
--
-- Most jobs end ok, and are then in their status index until they are deleted. Until then the size
-- of that index counts them, which saves each a command.

local call = require('runtime.call')
local db = require('runtime.db')
local definitions = require('core.definitions')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')

key.define_records({
  'ended_totals', -- hash: <filing>:<job name> -> how many ended so, besides those in that index
  'throughput', -- zset: the sums of all jobs, by the minute at which they were taken
})

local totals = {}

local COLUMNS = {Completed = 1, CompletedWithErrors = 2, Failed = 2, Aborted = 3}

-- By '<filing>:<job name>', how many jobs have ended so.
local function by_outcome()
  local found = db.as_table(db.read('HGETALL', key.ended_totals))
  for _, name in ipairs(db.read('SMEMBERS', key.names)) do
    local outcome = 'Completed:' .. name
    local stored = db.read('ZCARD', jobs.status_index('Completed', name))
    if stored > 0 then
      found[outcome] = db.as_text((tonumber(found[outcome]) or 0) + stored)
    end
  end
  return found
end

local function sums()
  local found = {0, 0, 0}
  for outcome, count in pairs(by_outcome()) do
    local column = COLUMNS[outcome:match('^[^:]*')]
    if column and tonumber(count) then
      found[column] = found[column] + count
    end
  end
  return found
end

-- For each time, how many jobs had ended by then: ok, with errors, and aborted.
function totals.by(times)
  local found, now = {}, sums()
  for i, time in ipairs(times) do
    local noted = db.first(key.throughput, time)
    found[i] = noted and cjson.decode(noted)[2] or now
  end
  return found
end

hooks.on('ended', function(job)
  if not jobs.is_ok(job) then
    db.add(key.ended_totals, jobs.filed_as(job) .. ':' .. job.name, 1)
  end
end)

hooks.on('deleted', function(job)
  if jobs.is_ok(job) then
    db.add(key.ended_totals, 'Completed:' .. job.name, 1)
  end
end)

hooks.on('minute', function()
  local minute = call.now - call.now % call.MINUTE
  db.write('ZREMRANGEBYSCORE', key.throughput, '-inf', minute - call.DAY - 2 * call.HOUR)
  db.write('ZREMRANGEBYSCORE', key.throughput, minute, '+inf')
  db.write('ZADD', key.throughput, minute, cjson.encode({minute, sums()}))
end)

-- A name that no worker knows may never be used again, so its totals join those of '(unknown)'.
hooks.on('name_unused', function(name)
  for filing in pairs(definitions.latest(name) and {} or COLUMNS) do
    local count = tonumber(db.text(key.ended_totals, filing .. ':' .. name))
    if count then
      db.add(key.ended_totals, filing .. ':' .. name, -count)
      db.add(key.ended_totals, filing .. ':(unknown)', count)
    end
  end
end)

hooks.on('health', function(health)
  health.outcomes = by_outcome()
end)

return totals
