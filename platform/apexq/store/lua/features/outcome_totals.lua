-- How many jobs have ended in each way, for metrics and charts. The sums are noted once a minute,
-- so that no job pays for the charts.

local call = require('runtime.call')
local db = require('runtime.db')
local definitions = require('core.definitions')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')

key.define_records({
  'outcomes', -- hash: <filing>:<job name> -> how many jobs have ended so
  'throughput', -- zset: the sums of those, by the minute at which they were taken
})

local totals = {}

local COLUMNS = {Completed = 1, CompletedWithErrors = 2, Failed = 2, Aborted = 3}
local UNKNOWN = '(unknown)' -- no job can have this name
local IS_BUILT_IN = {[UNKNOWN] = true, WaitFor = true}

local function sums()
  local found = {0, 0, 0}
  for outcome, count in pairs(db.as_table(db.read('HGETALL', key.outcomes))) do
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
  db.add(key.outcomes, jobs.filed_as(job) .. ':' .. job.name, 1)
end)

hooks.on('minute', function()
  local minute = call.now - call.now % call.MINUTE
  db.write('ZREMRANGEBYSCORE', key.throughput, '-inf', minute - call.DAY - 2 * call.HOUR)
  db.write('ZREMRANGEBYSCORE', key.throughput, minute, '+inf')
  db.write('ZADD', key.throughput, minute, cjson.encode({minute, sums()}))
end)

local function is_in_use(name)
  return IS_BUILT_IN[name] or definitions.latest(name) or db.read('SISMEMBER', key.names, name) == 1
end

-- Producers can invent names without end. Once no worker knows a name and no job has it, its totals
-- are added to those of UNKNOWN, so that the sums stay right.
hooks.on('trim', function()
  local has_moved_any = false
  local page = db.as_table(db.read('HRANDFIELD', key.outcomes, call.PAGE, 'WITHVALUES'))
  for outcome, count in pairs(page) do
    local filing, name = outcome:match('^([^:]*):?(.*)')
    if not is_in_use(name) then
      db.write('HDEL', key.outcomes, outcome)
      db.add(key.outcomes, filing .. ':' .. UNKNOWN, tonumber(count) or 0)
      has_moved_any = true
    end
  end
  return has_moved_any
end)

hooks.on('health', function(health)
  health.outcomes = db.as_table(db.read('HGETALL', key.outcomes))
end)

return totals
