-- Runs one script as a Redis function.
--
-- The arguments are the app's name (in braces, on a cluster), a JSON object of named arguments, the
-- `born` stamp of the store that the caller knows, and a time to use instead of Redis's (only the
-- test kit sends one). The reply is JSON. Long texts can follow the JSON in both directions as
-- `attachments`, because Redis would take three times as long to escape or parse them.
--
-- The argument `audit` is an entry for the audit trail. It is recorded unless the script refuses,
-- or replies with `changed` or `had_no_effect`.
--
-- A script's file returns its function. It may also return a second one, which names the records
-- that the script will read, so that one command can fetch them all.

require('pipeline')

local audit = require('core.audit')
local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local deferred = require('runtime.deferred')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lines = require('core.lines')
local state = require('runtime.state')
local tables = require('runtime.tables')
local wakes = require('core.wakes')

local function begin(argv, may_write)
  if call.app ~= argv[1] then
    call.app = argv[1]
    key.switch_to(call.app)
  end
  local time = redis.call('TIME')
  call.now = tonumber(argv[4]) or time[1] * 1000 + math.floor(time[2] / 1000)
  call.time, call.bytes, call.may_write = time, #argv[2], may_write
  call.memo, call.work_left, call.damage = tables.with_room_for_8(), call.PAGE, nil
  local args = cjson.decode(argv[2])
  for i = 5, #argv do
    args.attachments = args.attachments or {}
    args.attachments[i - 4], call.bytes = argv[i], call.bytes + #argv[i]
  end
  db.begin()
  return args
end

local function is_open_to(born)
  local found = call.state
  return found and found.format == state.FORMAT and found.born == born
    and not (found.rebuild or found.closed)
end

local function run_and_commit(script, args)
  local reply = script(args)
  if call.may_write and not reply.refused then
    if args.audit and not (reply.changed or reply.had_no_effect) then
      audit.record(args.audit)
    end
    deferred.run()
    lines.settle()
    jobs.update_status_indexes()
    wakes.send()
    state.save()
    db.commit()
  end
  return reply
end

return function(folder, script, reads, argv)
  local args = begin(argv, folder ~= 'queries')
  if reads then
    db.prefetch(reads(args, {key.state, nil, nil, nil})) -- the nils make room for three more
  end
  call.state = state.load()
  if folder ~= 'setup' and not is_open_to(argv[3]) then
    return '{"unfamiliar":true}'
  end

  local has_succeeded, reply = pcall(run_and_commit, script, args)
  if not has_succeeded then
    if db.has_written() then
      damage.report('A script failed after it had changed an index. ' .. damage.REPAIR)
    end
    error(reply, 0)
  end
  if call.damage or call.memo.wants_memory then
    reply.damage, reply.wants_memory = call.damage, call.memo.wants_memory
  end
  local attachments = reply.attachments
  if attachments then
    reply.attachments = nil
    return {cjson.encode(reply), unpack(attachments)}
  end
  return cjson.encode(reply)
end
