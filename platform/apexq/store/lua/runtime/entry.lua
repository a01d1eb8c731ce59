-- Runs a script as a Redis function. Its arguments are the app's name, a JSON object of named
-- arguments, the birth of the store that the caller knows and, only from the test kit, a time to
-- use instead of Redis's. It answers in JSON.
--
-- In both directions long texts can follow the JSON as `attachments`, since Redis would take three
-- times as long to escape or parse them. A script's header says what they stand for.

local entry = ...
local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')
local wakes = require('queues.wakes')

local function begin(argv, may_write)
  if call.app ~= argv[1] then
    call.app = argv[1]
    key.switch_to(call.app)
  end
  local time = redis.call('TIME')
  call.now = tonumber(argv[4]) or time[1] * 1000 + math.floor(time[2] / 1000)
  call.minute = math.floor(call.now / call.MINUTE)
  call.nonce = time[1] .. '.' .. time[2]
  call.bytes, call.may_write, call.to_wake = #argv[2], may_write, {}
  call.definitions, call.has_woken_beat, call.damage, call.queues_read = nil, nil, nil, nil
  call.changed_flex_groups, call.wants_memory, call.jobs_told = {}, nil, 0
  db.begin()
  call.state = state.load()
  local args = cjson.decode(argv[2])
  for i = 5, #argv do
    args.attachments = args.attachments or {}
    args.attachments[i - 4], call.bytes = argv[i], call.bytes + #argv[i]
  end
  return args
end

local function is_as_known(born)
  local found = call.state
  return found and found.format == state.FORMAT and found.born == born and not found.upgrade
end

local function save_and_answer(reply)
  if not reply.refused then
    db.settle()
    wakes.send()
  end
  local attachments = reply.attachments
  reply.damage, reply.wants_memory, reply.attachments = call.damage, call.wants_memory or nil, nil
  return attachments and {cjson.encode(reply), unpack(attachments)} or cjson.encode(reply)
end

function entry.transitions(script, argv)
  local args = begin(argv, true)
  return save_and_answer(is_as_known(argv[3]) and script(args) or {unfamiliar = true})
end

function entry.queries(script, argv)
  local args = begin(argv, false)
  return cjson.encode(is_as_known(argv[3]) and script(args) or {unfamiliar = true})
end

-- These few run on a store in any format, or an empty one.
function entry.setup(script, argv)
  return save_and_answer(script(begin(argv, true)))
end
