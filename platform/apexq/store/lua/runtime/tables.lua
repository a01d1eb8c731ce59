-- Empty tables that already have room for their keys, for those that every script fills.
--
-- Lua rebuilds a table each time that it outgrows a power of two. A constructor makes room for each
-- field that it lists. The fields here share one name, because even a nil would take up its place.

-- luacheck: ignore 314

local tables = {}

-- Two items in its list, and two other keys.
function tables.with_room_for_2_of_each()
  return {nil, nil, _ = nil, _ = nil}
end

function tables.with_room_for_4()
  return {_ = nil, _ = nil, _ = nil}
end

function tables.with_room_for_8()
  return {_ = nil, _ = nil, _ = nil, _ = nil, _ = nil}
end

return tables
