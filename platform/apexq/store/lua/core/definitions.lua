-- What workers know about their jobs: each one's queue, retries, throttles and so on.
--
-- A worker publishes its whole set under a digest. During a deploy several sets are in use, and the
-- *latest* one that has a job's name speaks for the app as a whole.

local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local state = require('runtime.state')

key.define_records({
  'definitions', -- hash: digest -> Definitions, as JSON
  'published', -- zset: digest by when a worker last had it
  'defined_by', -- hash: job name or @<throttle name> -> the digest of the latest set that has it
})

---@class Definitions
---@field jobs table<string, Definition>
---@field throttles table<string, Rule>
---@field handlers string[] the names of the error handlers

---@class Definition
---@field name string
---@field type string
---@field queue string
---@field priority? integer
---@field tenant_field? string
---@field throttles? string[]
---@field retries integer
---@field backoff integer
---@field max_backoff? integer
---@field expires? integer a duration
---@field burst boolean
---@field finalizer? string its name

local definitions = {}

local MOST_SETS, MOST_NAMES = 32, 5000
local sets, set_count = {}, 0
local latest = {} -- the digest by name, valid for as long as the state is unchanged

-- A digest always stands for the same set, so it is decoded once.
---@return Definitions?
function definitions.under(digest)
  if not sets[digest] then
    local is_readable, decoded = pcall(cjson.decode, db.text(key.definitions, digest))
    if not (is_readable and type(decoded) == 'table' and decoded.jobs) then
      return nil
    elseif set_count == MOST_SETS then
      sets, set_count = {}, 0
    end
    sets[digest], set_count = decoded, set_count + 1
  end
  return sets[digest]
end

-- The latest set that has a job, or with '@' a throttle.
---@return Definitions?
function definitions.latest(name)
  if latest.state ~= call.state or latest.count == MOST_NAMES then
    latest = {state = call.state, count = 0, digests = {}}
  end
  if latest.digests[name] == nil then
    latest.digests[name], latest.count = db.text(key.defined_by, name) or false, latest.count + 1
  end
  return latest.digests[name] and definitions.under(latest.digests[name]) or nil
end

-- From here on the script acts for the worker with this digest. False if the store lacks that set.
function definitions.act_for(digest)
  call.memo.own_definitions = definitions.under(digest)
  return call.memo.own_definitions ~= nil
end

function definitions.own()
  return call.memo.own_definitions
end

-- A job's definition and its set: that of the worker for which the script acts, or else the latest.
---@return Definition?, Definitions?
function definitions.named(name)
  local set = call.memo.own_definitions
  if not (set and set.jobs[name]) then
    set = definitions.latest(name)
  end
  return set and set.jobs[name], set
end

local function names_in(set)
  local names = {}
  for name in pairs(set and set.jobs or {}) do
    table.insert(names, name)
  end
  for name in pairs(set and set.throttles or {}) do
    table.insert(names, '@' .. name)
  end
  return names
end

local function make_latest(name, digest)
  local old = definitions.latest(name)
  db.put(digest, key.defined_by, name)
  latest.digests[name], state.change().definitions = digest or false, call.nonce()
  hooks.run('redefined', name, old, digest and definitions.under(digest))
end

function definitions.publish(digest, text)
  db.put(text, key.definitions, digest)
  db.write('ZADD', key.published, call.now, digest)
  for _, name in ipairs(names_in(definitions.under(digest))) do
    make_latest(name, digest)
  end
end

-- Notes that a worker still has this set. False if the store does not have it.
function definitions.keep(digest)
  local is_stored = db.read('HEXISTS', key.definitions, digest) == 1 and definitions.under(digest)
  if is_stored then
    db.write('ZADD', key.published, call.now, digest)
  end
  return is_stored and true or false
end

-- After a rollback, the latest set may be one that no worker has any more. This one replaces it.
function definitions.replace_unused(digest, unused_since)
  local is_unused = {[digest] = false}
  local holders = db.as_table(db.read('HGETALL', key.defined_by))
  for _, name in ipairs(names_in(definitions.under(digest))) do
    local holder = holders[name] or ''
    if is_unused[holder] == nil then
      is_unused[holder] = (tonumber(db.read('ZSCORE', key.published, holder)) or 0) < unused_since
    end
    if is_unused[holder] then
      make_latest(name, digest)
    end
  end
end

hooks.on('trim', function(retention)
  local digest = db.first(key.published, '-inf', retention.now - 30 * call.DAY)
  if digest then
    for _, name in ipairs(names_in(definitions.under(digest))) do
      if db.text(key.defined_by, name) == digest then
        make_latest(name, nil)
      end
    end
    db.put(nil, key.definitions, digest)
    db.write('ZREM', key.published, digest)
  end
  return digest ~= nil
end)

return definitions
