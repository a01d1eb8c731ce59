-- The names of keys. Each module declares the kinds of key that it owns, and then finds the full
-- name here: after declaring 'by_tag:', `key.by_tag .. tag` is 'apexq:<app>:by-tag:<tag>'.
--
-- A kind is either a record or an index. Records are the truth. Indexes are derived from them, and
-- core/rebuild.lua deletes every key that is not a record. No key has a TTL.

local key = {}

local suffixes, is_record, by_app = {}, {}, {}

local function define(kinds, are_records)
  for _, kind in ipairs(kinds) do
    local name = kind:match('[^:]+')
    assert(not suffixes[name], 'two modules declare the key ' .. name)
    suffixes[name], is_record[name] = kind:gsub('_', '-'), are_records
    key[name] = (key.root or '') .. suffixes[name]
  end
  by_app = {}
end

function key.define_records(kinds)
  define(kinds, true)
end

function key.define_indexes(kinds)
  define(kinds, false)
end

function key.switch_to(app)
  if not by_app[app] then
    by_app[app] = {root = 'apexq:' .. app .. ':'}
    for name, suffix in pairs(suffixes) do
      by_app[app][name] = by_app[app].root .. suffix
    end
  end
  for name, full in pairs(by_app[app]) do
    key[name] = full
  end
end

-- Takes a full name apart. Returns its kind, what follows the kind, and whether it is a record.
function key.parse(full)
  local kind, subject = full:match('^([^:]*):?(.*)', #key.root + 1)
  kind = kind:gsub('-', '_')
  return kind, subject, is_record[kind]
end

return key
