-- The write buffer. It holds commands until the script has succeeded, because Redis cannot roll
-- back, and it joins like commands into one. Only db.lua uses it.

local call = require('runtime.call')
local damage = require('runtime.damage')
local key = require('runtime.keys')

key.define_indexes({'nothing'}) -- never exists

local commands = {}

local LONGEST = 2000 -- arguments; Lua cannot unpack many more
commands.LONGEST = LONGEST

local run, try = redis.call, redis.pcall
local JOINABLE = {ZADD = true, ZREM = true, HSET = true, HDEL = true, SADD = true, RPUSH = true}
local IS_SUM = {add_to_field = true, add_to_score = true} -- `send_sum` makes commands of these

-- Most scripts are small: they have a short request, and few commands, which are seldom alike.
local FEW, SHORT_REQUEST = 16, 10000

-- The first `count` entries of `buffer` are this script's commands, each as the list of its words.
-- Small scripts fill the same lists again and again, which costs less than making new ones.
local buffer, count = {}, 0

-- False once those lists may have more words joined onto them, or hold long texts that should not
-- stay in memory.
local is_reusable = true

-- Once a script has more than a few commands, this has the last one for each key. A command's
-- `earlier` is the one before it for that key.
local last_by_key

function commands.begin()
  if not is_reusable then
    buffer = {}
  end
  is_reusable = call.bytes <= SHORT_REQUEST
  count, last_by_key, commands.has_written = 0, nil, false
end

local function file_by_key()
  last_by_key, is_reusable = {}, false
  for i = 1, count do
    local words = buffer[i]
    words.earlier, last_by_key[words[2]] = last_by_key[words[2]], words
  end
end

-- Adds the words to the last command for their key if it can, and otherwise makes a new command.
local function join(command, name, a, b, c)
  if not last_by_key then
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
  local words = {command, name, a, b, c}
  count = count + 1
  buffer[count], last_by_key[name] = words, words
  if last then
    words.earlier = last
  end
end

function commands.write(command, name, a, b, c)
  if count >= FEW then
    return join(command, name, a, b, c)
  end
  count = count + 1
  local words = buffer[count]
  if words then
    words[1], words[2], words[3], words[4], words[5] = command, name, a, b, c
  else
    buffer[count] = {command, name, a, b, c}
  end
end

function commands.add_to_field(name, field, amount)
  commands.write('add_to_field', name, field, amount)
end

function commands.add_to_score(name, member, amount)
  commands.write('add_to_score', name, member, amount)
end

-- A key of the wrong type is set aside and then counts as empty, so that one such key cannot stop a
-- commit halfway. Any other problem fails the script.
local function recover(problem, command, name)
  if not problem:find('WRONGTYPE') then
    error(('%s %s: %s'):format(command, name, problem), 3)
  end
  damage.set_aside('had the wrong type', name)
end

-- Sends a command now.
function commands.send(command, name, ...)
  local reply = try(command, name, ...)
  if type(reply) == 'table' and reply.err then
    recover(reply.err, command, name)
    return run(command, call.may_write and name or key.nothing, ...)
  end
  return reply
end

local AS_TEXT = {[1] = '1', [-1] = '-1'} -- since Redis is slow to turn a number into text

local function send_sum(sum, name, entry, amount)
  local by, is_hash = AS_TEXT[amount] or amount, sum == 'add_to_field'
  if amount == 0 then
    return
  end
  local total = is_hash and run('HINCRBY', name, entry, by) or run('ZINCRBY', name, by, entry)
  if amount < 0 and tonumber(total) <= 0 then
    run(is_hash and 'HDEL' or 'ZREM', name, entry)
  end
end

local sending -- the place in its list of the command that is being sent

local function send_range(list, first, last)
  for i = first, last do
    local words = list[i]
    sending = i
    if IS_SUM[words[1]] then
      send_sum(words[1], words[2], words[3], words[4])
    elseif words[1] then
      run(unpack(words))
    end
  end
end

-- Catching an error once for all the commands costs less than looking at each reply.
local function send_each(list, length)
  commands.has_written = true
  local has_succeeded, problem = pcall(send_range, list, 1, length)
  while not has_succeeded do
    recover(problem, list[sending][1], list[sending][2])
    has_succeeded, problem = pcall(send_range, list, sending, length)
  end
end

local function send_early(list)
  send_each(list, #list)
  for _, words in ipairs(list) do
    words[1] = false -- so that it is not sent again
  end
end

local function in_order_up_to(last)
  local newest_first, in_order = {}, {}
  while last do
    newest_first[#newest_first + 1], last = last, last.earlier
  end
  for i = #newest_first, 1, -1 do
    in_order[#in_order + 1] = newest_first[i]
  end
  return in_order
end

-- Sends what is buffered for one key, so that a read of that key sees it. A query sends nothing.
function commands.send_for(name)
  if not call.may_write then
    return
  elseif not last_by_key then
    for i = 1, count do
      if buffer[i][2] == name and buffer[i][1] then
        send_early({buffer[i]})
      end
    end
  elseif last_by_key[name] then
    send_early(in_order_up_to(last_by_key[name]))
    last_by_key[name] = nil
  end
end

function commands.send_all()
  send_each(buffer, count)
end

return commands
