-- Opens the library: its constants, what each call sets anew, and the modules that the other files
-- fill in. Users' JSON travels inside strings and is never decoded here, since cjson would round
-- its numbers and turn [] into {}.

local FORMAT = 1
local PAGE = 200 -- the most items that one call takes from a collection of any size
local MINUTE, HOUR, DAY = 60000, 3600000, 86400000
local BATCH = 'BatchApex'

local call, encode, decode -- Redis offers these only once a call is running
local app, key -- the app's name, and its key map
local args, request_bytes -- the caller's named arguments, and their size
local now -- in milliseconds
local state -- the app's counters, limits and lock; see shared.lua
local memo -- what the modules remember during one call

local batches, calls, chains, errors, flex, hooks, jobs, leases = {}, {}, {}, {}, {}, {}, {}, {}
local queues, quota, register, runs, shared, steps, triggers = {}, {}, {}, {}, {}, {}, {}
