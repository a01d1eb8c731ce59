-- The write buffer. It holds commands until the script has succeeded, because Redis cannot roll
-- back, and it joins like commands into one. Only db.lua uses it.

local call = require('runtime.call')
local damage = require('runtime.damage')
local key = require('runtime.keys')

key.define_indexes({'nothing'}) -- never exists

local commands = {}

commands.LONGEST = 2000 -- arguments; Lua cannot unpack many more

local try = redis.pcall
local JOINABLE = {ZADD = true, ZREM = true, HSET = true, HDEL = true, SADD = true, RPUSH = true}
local IS_SUM = {hash = true, zset = true}

-- All buffered commands in order, and the last one for each key.
local buffer, last_for

function commands.begin()
  -- The nils make Lua allocate room at once, instead of growing the tables five times.
  buffer = {nil, nil, nil, nil, nil, nil, nil, nil}
  last_for = {a = nil, b = nil, c = nil, d = nil, e = nil}
  commands.has_written = false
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

-- A buffered command is the list of its words. Its `earlier` is the one before it for the same key.
function commands.write(command, name, a, b, c)
  local last = last_for[name]
  if last and last[1] == command and JOINABLE[command] and not (c or last.has_flag) then
    local length = #last
    if length < commands.LONGEST then
      last[length + 1], last[length + 2] = a, b
      return
    end
  end
  local new = {command, name, a, b, c}
  buffer[#buffer + 1], last_for[name] = new, new
  if last or c then
    new.earlier, new.has_flag = last, c
  end
end

local function adder(sum)
  return function(name, entry, amount)
    local last = last_for[name]
    if last and last[1] == sum and last[3] == entry then
      last[4] = last[4] + amount
    else
      commands.write(sum, name, entry, amount)
    end
  end
end

commands.add_to_field, commands.add_to_score = adder('hash'), adder('zset')

local SMALL = {[1] = '1', [-1] = '-1'} -- since Redis is slow to turn a number into text

local function send_sum(sum, name, entry, amount)
  local by = SMALL[amount] or amount
  if amount == 0 then
    return
  elseif sum == 'hash' and send('HINCRBY', name, entry, by) <= 0 then
    send('HDEL', name, entry)
  elseif sum == 'zset' and tonumber(send('ZINCRBY', name, by, entry)) <= 0 then
    send('ZREM', name, entry)
  end
end

local function send_each(list)
  commands.has_written = true
  for i = 1, #list do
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
  local command = last_for[name]
  if command and call.may_write then
    local newest_first, in_order = {}, {}
    while command do
      newest_first[#newest_first + 1], command = command, command.earlier
    end
    for i = #newest_first, 1, -1 do
      in_order[#in_order + 1] = newest_first[i]
    end
    send_each(in_order)
    last_for[name] = nil
    for _, sent in ipairs(in_order) do
      sent[1] = false -- so that it is not sent again
    end
  end
end

function commands.send_all()
  send_each(buffer)
end

return commands
