-- The one place that decides a job's options. The call wins, then the job's definition, then the
-- job's parent.
--
-- Every field of a call's `job` becomes a field of the job's record. A new option needs a change
-- here only if a definition can have it, or if a child is to inherit it.

local definitions = require('core.definitions')

local options = {}

-- By the field of a definition, the field of the job that it fills.
local FROM_DEFINITION = {priority = 'priority', expires = 'lifetime'}
local INHERITED = {
  'priority', 'tenant', 'headers', 'max_depth',
  'trigger', 'trigger_name', 'scheduled_for', 'zone', 'from_handler',
}
local MOST_INHERITED_TAGS = 20

-- This is the only look into a user's JSON. A long number is taken as it is written, because cjson
-- would round it.
local function tenant_in(arguments, field)
  local is_readable, fields = pcall(cjson.decode, arguments)
  local value = is_readable and type(fields) == 'table' and fields[field]
  if type(value) == 'number' then
    for digits in arguments:gmatch('"' .. field:gsub('%p', '%%%0') .. '":(%-?%d+)') do
      if tonumber(digits) == value then
        return digits
      end
    end
  end
  return type(value) == 'string' and #value > 0 and #value <= 255 and value or nil
end

-- The options of a job for which no call gives any.
---@param definition Definition
function options.of(definition)
  local found = {name = definition.name, type = definition.type, queue = definition.queue}
  for from, to in pairs(FROM_DEFINITION) do
    found[to] = definition[from]
  end
  return found
end

-- A producer that has the job's code has already added the definition's options. One that has only
-- its name (`by_ref`) cannot, so this returns a copy with them, once a worker has published them.
function options.with_definition(given, arguments)
  local definition = given.by_ref and definitions.named(given.name)
  if not definition then
    return given
  end
  local merged, field = options.of(definition), definition.tenant_field
  merged.tenant = field and tenant_in(arguments, field)
  for name, value in pairs(given) do
    merged[name] = value
  end
  merged.type = definition.type
  merged.queue = given.has_own_queue and given.queue or definition.queue
  merged.by_ref, merged.has_own_queue = nil, nil
  return merged
end

local function joined_tags(inherited, own)
  local tags, has = {}, {}
  for _, list in ipairs({{unpack(inherited, 1, MOST_INHERITED_TAGS)}, own}) do
    for _, tag in ipairs(list) do
      tags[#tags + 1], has[tag] = not has[tag] and tag or nil, true
    end
  end
  return tags
end

local function inherit(job, parent)
  for _, name in ipairs(INHERITED) do
    if parent[name] and not job[name] then
      job[name] = parent[name]
    end
  end
  if parent.max_depth then
    job.max_depth = math.min(job.max_depth, parent.max_depth)
  end
  if parent.tags then
    job.tags = joined_tags(parent.tags, job.tags or {})
  end
  -- A finalizer stands in for the job that it finalizes.
  job.parent, job.depth = parent.subject or parent.id, (parent.depth or 1) + 1
end

-- Gives a new job its options.
function options.resolve(job, request, parent)
  for name, value in pairs(options.with_definition(request.job, request.args)) do
    job[name] = value
  end
  if request.headers or request.max_depth then
    job.headers, job.max_depth = request.headers, request.max_depth
  end
  if parent then
    inherit(job, parent)
  end
end

return options
