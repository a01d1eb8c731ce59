-- Opens every script: its arguments, the clock, and the modules that the other files fill in.
--
-- ARGV[1] is the app's name and ARGV[2] a JSON object of named arguments. ARGV[3], which only the
-- test kit passes, replaces Redis's clock. Users' JSON travels inside strings and is never decoded
-- here, since cjson would round its numbers and turn [] into {}.

local app, args, now = ARGV[1], cjson.decode(ARGV[2]), tonumber(ARGV[3])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

local FORMAT = 1
local PAGE = 200 -- the most items that one script takes from a collection of any size
local MINUTE, HOUR, DAY = 60000, 3600000, 86400000
local BATCH = 'BatchApex'

local call, encode, decode = redis.call, cjson.encode, cjson.decode
local state -- the app's counters, limits and lock; see shared.lua

local batches, calls, chains, errors, flex, hooks, jobs = {}, {}, {}, {}, {}, {}, {}
local leases, queues, quota, runs, shared, steps, triggers = {}, {}, {}, {}, {}, {}, {}
