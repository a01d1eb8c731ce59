-- The one way to read and write. A read always sees the script's earlier writes.
--
-- Writes are held until the script has succeeded, so a script that fails or refuses normally leaves
-- nothing behind. The exception is a key that `db.read` is asked about after a write: its writes
-- are sent first. If the script then fails, entry.lua reports that the indexes need a repair.
--
-- A script gets the same table each time that it asks for a record, and whatever it changes in that
-- table is saved.

local call = require('runtime.call')
local commands = require('runtime.commands')
local damage = require('runtime.damage')
local encoding = require('runtime.encoding')
local tables = require('runtime.tables')

local db = {}

local encode, decode, LONGEST = encoding.encode, encoding.decode, commands.LONGEST
local send, send_for, write = commands.send, commands.send_for, commands.write

-- By string key, `values` has what the script has loaded or set: a record, a text, or false for
-- nothing. `stored` has what Redis has, where that is known. For the key of a hash, `hashes` and
-- `stored_hashes` each have such a table for its fields.
local values, stored
local hashes, stored_hashes = {}, {}

function db.begin()
  values, stored = tables.with_room_for_4(), tables.with_room_for_8()
  -- Most scripts leave these two empty. A key that is in `hashes` is always in `stored_hashes` too.
  if next(stored_hashes) then
    hashes, stored_hashes = {}, {}
  end
  commands.begin()
end

local function fields_of(name)
  if not hashes[name] then
    hashes[name], stored_hashes[name] = {}, {}
  end
  return hashes[name], stored_hashes[name]
end

local function save_fields(name, fields)
  local in_redis = stored_hashes[name]
  for field, value in pairs(fields) do
    local text = value and encode(value)
    if text ~= in_redis[field] then
      in_redis[field] = text
      write(text and 'HSET' or 'HDEL', name, field, text or nil)
    end
  end
end

function db.read(command, name, ...)
  if hashes[name] then
    save_fields(name, hashes[name])
  elseif values[name] ~= nil then
    error('read the string key ' .. name .. ' with db.record or db.text', 2)
  end
  send_for(name)
  return send(command, name, ...)
end

-- For any other write. A key or a field that holds a record must be written with `put`.
db.write = write

-- Adds to a number in a hash. A field is removed when it reaches zero.
db.add = commands.add_to_field -- (name, field, amount)

-- The same for a score in a zset.
db.add_score = commands.add_to_score

-- As many words as one command can take.
local function page_of(words, first)
  local last = first + LONGEST - 1
  return unpack(words, first, last < #words and last or #words)
end

-- Fetches many string keys with one command, ahead of the calls that ask for them.
function db.prefetch(names)
  for first = 1, #names, LONGEST do
    local found = send('MGET', page_of(names, first))
    for i = 1, #found do
      local name = names[first + i - 1]
      if stored[name] == nil then
        stored[name] = found[i]
      end
    end
  end
end

local function fetch(name, field)
  if field then
    send_for(name)
    return send('HGET', name, field)
  elseif stored[name] == nil then
    return send('GET', name)
  end
  return stored[name]
end

-- The record at a key, or at one field of it. Nil if it is missing, or was damaged and set aside.
---@param shape table<string, string> the fields that such a record must have, with their types
---@param field? string
function db.record(shape, name, field)
  local known, in_redis, at = values, stored, field or name
  if field then
    known, in_redis = fields_of(name)
  end
  local record = known[at]
  if record == nil then
    local text = fetch(name, field)
    record = text and decode(text, shape)
    if text and not record then
      damage.set_aside('could not be read', name, field)
    end
    known[at], in_redis[at] = record, record and text
  end
  return record or nil
end

-- The text at a key, or at one field of it.
function db.text(name, field)
  local known = field and hashes[name] or not field and values
  local text = known and known[field or name]
  if text == nil or not known then
    text = fetch(name, field)
  end
  return text or nil
end

-- Stores a record or a text. Nil deletes it.
function db.put(value, name, field)
  local known = field and fields_of(name) or values
  known[field or name] = value or false
  return value
end

-- Deletes a key of any type, with whatever the script has changed in it.
function db.delete(name)
  values[name], stored[name], hashes[name] = nil, false, nil
  write('UNLINK', name)
end

-- All the records of a hash, by field. Changes to these copies are not saved.
function db.records(shape, name)
  local found = db.as_table(db.read('HGETALL', name))
  for field, text in pairs(found) do
    found[field] = decode(text, shape) or nil
  end
  return found
end

function db.commit()
  local changed, length = {nil, nil, nil, nil, nil, nil, nil, nil}, 0
  for name, value in pairs(values) do
    local text = value and encode(value, stored[name])
    if text and text ~= stored[name] then
      changed[length + 1], changed[length + 2], length = name, text, length + 2
    elseif text ~= stored[name] then
      write('DEL', name)
    end
  end
  for name, fields in pairs(hashes) do
    save_fields(name, fields)
  end
  commands.send_all()
  for first = 1, length, LONGEST do
    send('MSET', page_of(changed, first))
  end
end

function db.has_written()
  return commands.has_written
end

-- A small cache of integers and their texts, since most are asked for several times.
local integers, texts, PLACES = {}, {}, 31

-- An integer with all its digits. Lua's own conversion keeps only 14, and Redis's is slow.
function db.as_text(integer)
  local place = integer % PLACES + 1
  if integers[place] ~= integer then
    integers[place], texts[place] = integer, ('%d'):format(integer)
  end
  return texts[place]
end

-- A flat list of pairs, as Redis returns a hash, turned into a table.
function db.as_table(list)
  local map = {}
  for i = 1, #list, 2 do
    map[list[i]] = list[i + 1]
  end
  return map
end

function db.exists(name)
  return db.read('EXISTS', name) == 1
end

-- The lowest member of a zset, perhaps within some scores, and its score.
function db.first(zset, from, to)
  from, to = from or '-inf', to or '+inf'
  local found = db.read('ZRANGE', zset, from, to, 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

function db.page_up_to(zset, score, size)
  return db.read('ZRANGE', zset, '-inf', score, 'BYSCORE', 'LIMIT', '0', size or call.PAGE)
end

function db.page_above(zset, score)
  return db.read('ZRANGE', zset, '(' .. score, '+inf', 'BYSCORE', 'LIMIT', '0', call.PAGE)
end

-- The ten members of a zset with the highest scores, each followed by its score.
function db.top_ten(zset)
  return db.read('ZRANGE', zset, 0, 9, 'REV', 'WITHSCORES')
end

-- One page of a hash or a zset, as a table, and the cursor for the next page if there is one.
---@param command 'HSCAN'|'ZSCAN'
function db.scan(command, name, cursor, size)
  local found = db.read(command, name, cursor or '0', 'COUNT', size or call.PAGE)
  return db.as_table(found[2]), found[1] ~= '0' and found[1] or nil
end

return db
