-- The write buffer. It holds commands until the script has succeeded, because Redis cannot roll
-- back, and it joins like commands into one. Only db.lua uses it.

local call = require('runtime.call')
local damage = require('runtime.damage')
local key = require('runtime.keys')

key.define_indexes({'nothing'}) -- never exists

local commands = {}

commands.LONGEST = 2000 -- arguments; Lua cannot unpack many more

local send, try = redis.call, redis.pcall
local JOINABLE = {ZADD = true, ZREM = true, HSET = true, HDEL = true, SADD = true, RPUSH = true}

-- All buffered commands in order, and the last one for each key.
local buffer, last_for

function commands.begin()
  -- The nils make Lua allocate room at once, instead of growing the tables five times.
  buffer = {nil, nil, nil, nil, nil, nil, nil, nil}
  last_for = {a = nil, b = nil, c = nil, d = nil, e = nil}
  commands.has_written = false
end

-- A key of the wrong type is set aside and then counts as empty, so that one such key cannot stop a
-- commit halfway. Any other problem is raised.
local function recover(problem, command, name)
  if not problem:find('WRONGTYPE') then
    error(('%s %s: %s'):format(command, name, problem), 3)
  end
  damage.set_aside('had the wrong type', name)
end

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

-- A sum is no command of Redis. `send_from` adds the amount, and removes an entry that reaches 0.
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

commands.add_to_field, commands.add_to_score = adder('add to field'), adder('add to score')

local SMALL = {[1] = '1', [-1] = '-1'} -- since Redis is slow to turn a number into text

local sending -- the index in the list of the command that is being sent

local function send_from(first, list)
  for i = first, #list do
    local buffered = list[i]
    local command, name, entry, amount = buffered[1], buffered[2], buffered[3], buffered[4]
    sending = i
    if command == 'add to field' then
      if amount ~= 0 and send('HINCRBY', name, entry, SMALL[amount] or amount) <= 0 then
        send('HDEL', name, entry)
      end
    elseif command == 'add to score' then
      if amount ~= 0 and tonumber(send('ZINCRBY', name, SMALL[amount] or amount, entry)) <= 0 then
        send('ZREM', name, entry)
      end
    elseif command then
      send(unpack(buffered))
    end
  end
end

-- One `pcall` for the whole list costs less than a look at each reply. After a key has been set
-- aside, it goes on from the command that failed.
local function send_each(list)
  commands.has_written = true
  local is_done, problem = pcall(send_from, 1, list)
  while not is_done do
    recover(problem, unpack(list[sending], 1, 2))
    is_done, problem = pcall(send_from, sending, list)
  end
end

local function send_writes_to(name)
  local command, newest_first, in_order = last_for[name], {}, {}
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

-- What is buffered for the key is sent first, so that the read sees it. A query sends no writes.
function commands.read(command, name, ...)
  if last_for[name] and call.may_write then
    send_writes_to(name)
  end
  local reply = try(command, name, ...)
  if type(reply) == 'table' and reply.err then
    recover(reply.err, command, name)
    return send(command, call.may_write and name or key.nothing, ...)
  end
  return reply
end

function commands.send_all()
  send_each(buffer)
end

return commands
