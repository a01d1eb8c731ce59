-- The one way to read and write.
--
-- Redis cannot roll back, so nothing is written until `flush`, at which the store is always
-- consistent. A script that fails or refuses loses only what came after its last flush. Until
-- then `record` and `text` see the changes made, and `read` does not. Work that must see all of
-- them asks to run `afterwards`.

local db = ...
local call = require('runtime.call')
local damage = require('runtime.damage')
local key = require('runtime.keys')

local pack, unpack_record, send = cmsgpack.pack, cmsgpack.unpack, redis.pcall
local MERGEABLE = {ZADD = true, ZREM = true, HSET = true, HDEL = true, SADD = true, RPUSH = true}
local LONGEST_COMMAND = 2000

local writes, last_write, last_set, rows, rows_by_key, texts, derivations, follow_ups

-- Empty, with room for sixteen entries. Growing to that size would take five rehashes.
local function roomy_list()
  return {nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil}
end

local function roomy_map()
  return {a = nil, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil, i = nil}
end

local function start_afresh()
  writes, last_write, last_set, derivations = roomy_list(), roomy_map(), nil, roomy_list()
  rows, rows_by_key, texts = roomy_list(), roomy_map(), {}
  db.memo = {} -- for a module to remember what it has written since the last flush
end

local function is_untouched()
  return not (writes[1] or rows[1] or derivations[1] or next(db.memo))
end

start_afresh()

function db.begin()
  if not is_untouched() then
    start_afresh()
  end
  follow_ups = {}
end

-- A key of the wrong type is set aside and counts as empty, so a flush cannot fail halfway on one.
function db.read(command, name, ...)
  local reply = send(command, name, ...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  elseif not reply.err:find('WRONGTYPE') then
    error(('%s %s: %s'):format(command, name, reply.err), 2)
  end
  damage.set_aside('had the wrong type', name)
  return redis.call(command, call.may_write and name or key.nothing, ...)
end

local read = db.read

-- Like writes to one key go out as one command, which halves the cost of a large submit. Amounts
-- that come as text are left for Redis to add, since they may not fit a Lua number.
function db.write(command, name, a, b, c)
  local last = not c and last_write[name]
  if last and last[1] == command then
    local length = #last
    if MERGEABLE[command] and length < LONGEST_COMMAND then
      last[length + 1], last[length + 2] = a, b
      return
    elseif command == 'HINCRBY' and type(b) == 'number' then
      local same = last
      while same and same[3] ~= a do
        same = same.earlier
      end
      if same then
        same[4] = same[4] + b
        return
      end
    elseif command == 'ZINCRBY' and last[4] == b then
      last[3] = last[3] + a
      return
    end
  end
  local new = {command, name, a, b, c}
  if last and command == 'HINCRBY' and last[1] == command then
    new.earlier = last
  end
  writes[#writes + 1], last_write[name] = new, not c and new
end

local write = db.write

-- Records that a script has finished with, by their stored form. The next script often reads the
-- open ones, and need not unpack them. Each is handed out once, since it may change.
local spares, spare_count, MOST_SPARES = {}, 0, 512

local function keep_spare(stored, record)
  if spare_count == MOST_SPARES then
    spares, spare_count = {}, 0
  end
  spares[stored], spare_count = record, spare_count + 1
end

local function decoded(stored, shape)
  local spare = spares[stored]
  if spare then
    spares[stored], spare_count = nil, spare_count - 1
    return spare
  end
  local is_readable, record = pcall(unpack_record, stored)
  if not is_readable or type(record) ~= 'table' then
    return nil
  end
  for field, kind in pairs(shape) do
    if type(record[field]) ~= kind then
      return nil
    end
  end
  return record
end

local function row_at(name, field)
  local known, address = rows_by_key, name
  if field then
    known, address = known[name] or {}, field .. '' -- it may be a number
    rows_by_key[name] = known
  end
  local row = known[address]
  if row then
    return row
  end
  row = {name = name, field = field, stored = false, record = false}
  known[address], rows[#rows + 1] = row, row
  return row, true
end

-- The record at a key, or at one field of it; nil if it is missing or damaged. Whatever the script
-- changes in it is written.
function db.record(shape, name, field)
  local row, is_new = row_at(name, field)
  if is_new then
    local stored = field and read('HGET', name, field) or not field and read('GET', name)
    row.record = stored and decoded(stored, shape) or false
    row.stored = row.record and stored
    if stored and not row.record then
      damage.set_aside('could not be read', name, field)
    end
  end
  return row.record or nil
end

-- Stores a record, or with nil deletes one.
function db.put(record, name, field)
  local row, is_new = row_at(name, field)
  row.record, row.stored = record or false, is_new or row.stored
  return record
end

-- All the records of a hash, by field, only to be read.
function db.records(shape, name)
  local stored, found = read('HGETALL', name), {}
  for i = 1, #stored, 2 do
    found[stored[i]] = decoded(stored[i + 1], shape)
  end
  return found
end

-- The fields of a hash of records. Some may have been deleted since the last flush.
function db.fields(name)
  local fields = read('HKEYS', name)
  for _, row in ipairs(rows) do
    if row.name == name and row.record and read('HEXISTS', name, row.field) == 0 then
      table.insert(fields, row.field)
    end
  end
  return fields
end

function db.text(name, field)
  local written = texts[name] and texts[name][field]
  if written == nil then
    return read('HGET', name, field) or nil
  end
  return written or nil
end

-- Stores text in a hash, or with nil deletes it.
function db.set_text(name, field, text)
  texts[name] = texts[name] or {}
  texts[name][field] = text or false
  write(text and 'HSET' or 'HDEL', name, field, text)
end

-- Adds to a number in a hash, which has no field for zero.
function db.add(name, field, amount)
  local total = (tonumber(db.text(name, field)) or 0) + amount
  db.set_text(name, field, total > 0 and total or nil)
end

-- Has `derive(...)` called just before the next flush, to draw the consequences of its changes.
function db.before_flush(derive, subject, detail)
  local last = #derivations
  derivations[last + 1], derivations[last + 2], derivations[last + 3] =
    derive, subject, detail or false
end

-- Records that have a key of their own share one command.
local function set(name, packed)
  if not last_set or #last_set >= LONGEST_COMMAND then
    last_set = {'MSET', nil, nil, nil, nil}
    writes[#writes + 1] = last_set
  end
  local length = #last_set
  last_set[length + 1], last_set[length + 2] = name, packed
end

local function write_row(row, is_final)
  local packed = row.record and pack(row.record)
  if packed and is_final and row.stored and not row.record.ended then
    keep_spare(packed, row.record)
  end
  if packed == row.stored then
    return
  elseif row.field then
    write(packed and 'HSET' or 'HDEL', row.name, row.field, packed or nil)
  elseif packed then
    set(row.name, packed)
  else
    writes[#writes + 1] = {'DEL', row.name}
  end
end

-- Writes all changes. Records that were read before it must be read again.
---@param is_final? true the caller touches none of them again
function db.flush(is_final)
  if is_untouched() then
    return
  end
  for i = 1, #derivations, 3 do
    derivations[i](derivations[i + 1], derivations[i + 2])
  end
  for i = 1, #rows do
    write_row(rows[i], is_final)
  end
  for i = 1, #writes do
    local reply = send(unpack(writes[i]))
    if type(reply) == 'table' and reply.err then
      read(unpack(writes[i])) -- which deals with the error
    end
  end
  start_afresh()
end

-- Has `work(subject)` run once the present changes are written. Asking again, before it has
-- returned, adds nothing: `label` tells one piece of work from another.
function db.afterwards(label, work, subject)
  if not follow_ups[label] then
    follow_ups[label], follow_ups[#follow_ups + 1] = true, {label, work, subject}
  end
end

-- For a `member` of an `index` that stands for the key `name`, from which something was removed.
function db.unlist_if_empty(name, index, member)
  db.afterwards(name, function()
    if read('EXISTS', name) == 0 then
      write('ZREM', index, member)
    end
  end)
end

function db.has_follow_ups()
  return follow_ups[1] ~= nil
end

-- Writes all changes, and does all that follows from them.
function db.settle()
  db.flush()
  local done = 0
  while follow_ups[done + 1] do
    done = done + 1
    local label, work, subject = unpack(follow_ups[done])
    work(subject)
    db.flush()
    follow_ups[label] = nil
  end
  if done > 0 then
    follow_ups = {}
  end
end

local numerals, numeral_count = {}, 0

-- With all its digits. That is slow, and a minute or a chunk's number is needed again and again.
function db.as_text(integer)
  if not numerals[integer] then
    if numeral_count == 1024 then
      numerals, numeral_count = {}, 0
    end
    numerals[integer], numeral_count = ('%d'):format(integer), numeral_count + 1
  end
  return numerals[integer]
end

-- A hash's flat list of pairs, as a table.
function db.as_table(list)
  local map = {}
  for i = 1, #list, 2 do
    map[list[i]] = list[i + 1]
  end
  return map
end

-- The lowest member of a zset, perhaps within some scores; and its score.
function db.first(zset, from, to)
  local found =
    read('ZRANGE', zset, from or '-inf', to or '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

function db.page_up_to(zset, score, size)
  return read('ZRANGE', zset, '-inf', score, 'BYSCORE', 'LIMIT', '0', size or call.PAGE)
end

function db.page_above(zset, score)
  return read('ZRANGE', zset, '(' .. score, '+inf', 'BYSCORE', 'LIMIT', '0', call.PAGE)
end
