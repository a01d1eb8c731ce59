-- Empty tables that already have room for their keys, for those that every script fills.
--
-- Lua rebuilds a table each time that it outgrows a power of two. A constructor makes room for as
-- many fields as it lists, rounded up to such a power. Each different name then takes a place, even
-- if its value is nil. So the fields here all have the same name.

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
