-- The start of the function library. Every other file follows as a function in `sources`. `require`
-- runs a file when it is first needed, because Redis offers no built-ins while it loads a library.

local sources, loaded = {}, {}

-- Redis looks up each global through a metatable, which is slow. These locals stand in for the
-- most used ones in all the files.
local function built_ins()
  return cjson, ipairs, math, next, pairs, pcall, table, tonumber, type, unpack
end
local cjson, ipairs, math, next, pairs, pcall, table, tonumber, type, unpack -- luacheck: ignore 231

local function require(name)
  if not loaded[name] then
    cjson, ipairs, math, next, pairs, pcall, table, tonumber, type, unpack = built_ins()
    loaded[name] = sources[name]() or true
  end
  return loaded[name]
end

-- Scripts that write are allowed on a full Redis, because it could not drain otherwise.
local function register(function_name, folder, script) -- luacheck: ignore 211
  local enter, run, reads
  redis.register_function({
    function_name = function_name,
    flags = {folder == 'queries' and 'no-writes' or 'allow-oom'},
    callback = function(_, argv)
      if not run then
        enter = require('entry')
        run, reads = sources[script]()
      end
      return enter(folder, run, reads, argv)
    end,
  })
end
