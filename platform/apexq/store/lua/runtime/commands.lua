-- The write buffer. It holds commands until the script has succeeded, because Redis cannot roll
-- back, and it joins like commands into one. Only db.lua uses it.

local call = require('runtime.call')
local damage = require('runtime.damage')
local key = require('runtime.keys')
local tables = require('runtime.tables')

key.define_indexes({'nothing'}) -- never exists

local commands = {}

local LONGEST = 2000 -- arguments; Lua cannot unpack many more
commands.LONGEST = LONGEST

local try = redis.pcall
local JOINABLE = {ZADD = true, ZREM = true, HSET = true, HDEL = true, SADD = true, RPUSH = true}
local IS_SUM = {hash = true, zset = true}

-- A script's first few commands are seldom alike, so it does not try to join them.
local FEW = 16
local LARGE_REQUEST = 10000 -- bytes

-- The first `count` entries of `buffer` are this script's commands, each as the list of its words.
-- The rest are left from earlier scripts. Filling them again costs less than making new ones.
local buffer, count = {}, 0

-- The last command for each key. It is brought up to date only when it is needed, and `filed` says
-- how many of the commands it covers.
local last_by_key, filed

function commands.begin()
  if count >= FEW then -- filling a joined command again would leave its further words behind
    buffer = {}
  end
  count, last_by_key, filed, commands.has_written = 0, tables.with_room_for_4(), 0, false
end

-- A key of the wrong type is set aside and then counts as empty, so that one such key cannot stop a
-- commit halfway.
local function recover(problem, command, name, ...)
  if not problem:find('WRONGTYPE') then
    error(('%s %s: %s'):format(command, name, problem), 3)
  end
  damage.set_aside('had the wrong type', name)
  return redis.call(command, call.may_write and name or key.nothing, ...)
end

-- Sends a command now.
function commands.send(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then
    return recover(reply.err, ...)
  end
  return reply
end

local send = commands.send

-- Brings `last_by_key` up to date. A command's `earlier` is the one before it for the same key.
local function file_by_key()
  for i = filed + 1, count do
    local command = buffer[i]
    command.earlier, last_by_key[command[2]] = last_by_key[command[2]], command
  end
  filed = count
end

-- Adds the words to the last command for their key if it can, and otherwise makes a new command.
local function join(command, name, a, b, c)
  if filed < count then
    file_by_key()
  end
  local last = last_by_key[name]
  if last and last[1] == command and not c then
    local length = #last
    local has_flag = command == 'ZADD' and length % 2 == 1
    if JOINABLE[command] and not has_flag and length < LONGEST then
      last[length + 1], last[length + 2] = a, b
      return
    elseif IS_SUM[command] and last[3] == a then
      last[4] = last[4] + b
      return
    end
  end
  local new = {command, name, a, b, c}
  count = count + 1
  buffer[count], last_by_key[name], filed = new, new, count
  if last then
    new.earlier = last
  end
end

function commands.write(command, name, a, b, c)
  if count >= FEW then
    return join(command, name, a, b, c)
  end
  count = count + 1
  local new = buffer[count]
  if new then
    new[1], new[2], new[3], new[4], new[5] = command, name, a, b, c
  else
    buffer[count] = {command, name, a, b, c}
  end
end

function commands.add_to_field(name, field, amount)
  commands.write('hash', name, field, amount)
end

function commands.add_to_score(name, member, amount)
  commands.write('zset', name, member, amount)
end

local SMALL = {[1] = '1', [-1] = '-1'} -- since Redis is slow to turn a number into text

local function send_sum(sum, name, entry, amount)
  local by = SMALL[amount] or amount
  if amount == 0 then
    return
  end
  local total = sum == 'hash' and send('HINCRBY', name, entry, by)
    or send('ZINCRBY', name, by, entry)
  if amount < 0 and tonumber(total) <= 0 then
    send(sum == 'hash' and 'HDEL' or 'ZREM', name, entry)
  end
end

local function send_each(list, length)
  commands.has_written = true
  for i = 1, length do
    local buffered = list[i]
    local command = buffered[1]
    if IS_SUM[command] then
      send_sum(command, buffered[2], buffered[3], buffered[4])
    elseif command then
      local reply = try(unpack(buffered))
      if type(reply) == 'table' and reply.err then
        recover(reply.err, unpack(buffered))
      end
    end
  end
end

-- Sends what is buffered for one key, so that a read of that key sees it. A query sends nothing.
function commands.send_for(name)
  if filed < count then
    file_by_key()
  end
  local command = last_by_key[name]
  if command and call.may_write then
    local newest_first, in_order = {}, {}
    while command do
      newest_first[#newest_first + 1], command = command, command.earlier
    end
    for i = #newest_first, 1, -1 do
      in_order[#in_order + 1] = newest_first[i]
    end
    send_each(in_order, #in_order)
    last_by_key[name] = nil
    for _, sent in ipairs(in_order) do
      sent[1] = false -- so that it is not sent again
    end
  end
end

function commands.send_all()
  send_each(buffer, count)
  if call.bytes > LARGE_REQUEST then
    buffer = {} -- or it would keep the request's long texts in memory
  end
end

return commands
