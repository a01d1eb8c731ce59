-- A hash of results that a later step is to read, by their place. The reader's record counts their
-- size. If they grow too large, all are dropped, and only a step that reads them fails.

local db = require('runtime.db')

---@class Reader
---@field result_bytes? integer
---@field result_count? integer
---@field gave_up_results? true

local results = {}

local MOST, MOST_BYTES = 1000, 2 ^ 20 -- in a page
local BYTES_PER_FIELD = 60

---@param reader Reader
function results.give_up(reader, hash)
  reader.gave_up_results = true
  db.delete(hash)
end

---@param reader Reader
function results.keep(reader, hash, place, text, most_bytes)
  reader.result_bytes = (reader.result_bytes or 0) + #text + BYTES_PER_FIELD
  if reader.result_bytes > most_bytes or reader.gave_up_results then
    results.give_up(reader, hash)
  else
    reader.result_count = (reader.result_count or 0) + 1
    db.write('HSET', hash, place, text)
  end
end

-- True if some were lost to damage. They must not read as if their jobs had returned nothing.
function results.are_damaged(reader, hash)
  return db.read('HLEN', hash) < (reader.result_count or 0)
end

-- Those from a place on, counted from 1, with false where there is none.
function results.page(hash, from, total)
  local page, bytes = {}, 0
  for place = from, math.min(from + MOST - 1, total) do
    local result = db.read('HGET', hash, place)
    page[#page + 1], bytes = result, bytes + #(result or '')
    if bytes > MOST_BYTES then
      break
    end
  end
  return page
end

return results
