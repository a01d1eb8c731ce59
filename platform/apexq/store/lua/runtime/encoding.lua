-- Records are stored as MessagePack. A record's `id` is left out, because its key has that.

local encoding = {}

local pack, unpack_record = cmsgpack.pack, cmsgpack.unpack

-- The open records that recent scripts ended with, by their encoded form. The next script usually
-- reads some of them, and then need not decode them. Each is handed out only once.
local recent, recent_count, MOST_RECENT = {}, 0, 200

---@param value table|string a text stays as it is
---@param is_in_use? any true if the next script may want the record, and this one is done with it
function encoding.encode(value, is_in_use)
  if type(value) ~= 'table' then
    return value
  end
  local id = value.id
  if id then
    value.id = nil
  end
  local text = pack(value)
  if is_in_use and not value.ended then
    if recent_count == MOST_RECENT then
      recent, recent_count = {}, 0
    end
    recent[text], recent_count = value, recent_count + 1
  elseif id then
    value.id = id
  end
  return text
end

-- False if it is damaged.
---@param shape table<string, string> the fields that such a record must have, with their types
function encoding.decode(text, shape)
  local known = recent[text]
  if known then
    recent[text], recent_count = nil, recent_count - 1
    return known
  end
  local is_readable, record = pcall(unpack_record, text)
  if not is_readable or type(record) ~= 'table' then
    return false
  end
  for field, kind in pairs(shape) do
    if type(record[field]) ~= kind then
      return false
    end
  end
  return record
end

return encoding
