-- A lease is a worker's hold on the steps that it has claimed. Its token is never used again. Only
-- a step that its lease lists can be committed, and that keeps out a worker which was given up on.

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local definitions = require('core.definitions')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local outcomes = require('core.outcomes')
local salvage = require('core.salvage')

key.define_records({
  'lease:', -- <token> Lease, which exists only while it has steps
  'lost', -- zset: token by when its lease was taken away
})
key.define_indexes({'expiries'}) -- zset: token by the end of its lease

---@class Lease
---@field queue string
---@field definitions string the digest of its worker's
---@field serial integer how many exchanges have been made under it
---@field steps string[]
---@field is_wide? true its worker runs all of its steps at once
---@field is_alone? true its step is all that its worker runs
local SHAPE = {queue = 'string', serial = 'number', steps = 'table'}

local leases = {}

---@return Lease?
function leases.get(token)
  return db.record(SHAPE, key.lease .. token)
end

-- Cheaper than `get`, for a heartbeat with a thousand leases.
function leases.exists(token)
  return db.exists(key.lease .. token)
end

---@return Lease[]
function leases.all()
  local tokens, names, found = db.read('ZRANGE', key.expiries, 0, -1), {}, {}
  for i, token in ipairs(tokens) do
    names[i] = key.lease .. token
  end
  db.prefetch(names)
  for _, token in ipairs(tokens) do
    found[#found + 1] = leases.get(token)
  end
  return found
end

function leases.extend(token, duration)
  db.write('ZADD', key.expiries, db.as_text(call.now + duration), token)
end

function leases.drop(token)
  db.put(nil, key.lease .. token)
  db.write('ZREM', key.expiries, token)
end

function leases.was_taken_away(token)
  return db.read('ZSCORE', key.lost, token) ~= false
end

-- For a token without a lease: true if it should have one, so that the record has been lost.
function leases.is_missing(token)
  return db.read('ZSCORE', key.expiries, token) ~= false
end

local function place_of(lease, id)
  for place = 1, lease and #lease.steps or 0 do
    if lease.steps[place] == id then
      return place
    end
  end
end

-- The job and the step of an id, if that attempt is running under the token.
---@return Job?, Step?
function leases.running_step(token, id, attempt)
  if place_of(leases.get(token), id) then
    local job, step = salvage.step(id, 'running')
    if job and attempt >= step.attempt then
      return job, step
    end
  end
end

-- Takes a step off the lease and records its outcome. False if that counted for nothing.
function leases.commit(lease, id, outcome)
  local place = place_of(lease, id)
  if not place then
    return false
  end
  table.remove(lease.steps, place)
  if lease.is_alone then
    lease.is_alone = nil
  end
  hooks.run('released', lease, id)
  local job, step = salvage.step(id, 'running')
  return job ~= nil and outcomes.record(job, step, outcome)
end

local function outcome_of_loss(lease, died_alone, killed_for)
  if killed_for and #lease.steps == 1 and lease.steps[1] == killed_for.step then
    return killed_for
  end
  return {outcome = 'lost', is_to_blame = #lease.steps == 1 and (died_alone or lease.is_alone)}
end

-- From here on the token can neither renew nor commit. Returns the ids of its steps.
---@param died_alone? boolean its process died, and the rest of its worker did not
---@param killed_for? Outcome that of a step which would not stop, so that its process was killed
function leases.take_away(token, died_alone, killed_for)
  local lease, ids = leases.get(token), {}
  if lease then
    local outcome = outcome_of_loss(lease, died_alone, killed_for)
    definitions.act_for(lease.definitions)
    ids = {unpack(lease.steps)}
    for _, id in ipairs(ids) do
      leases.commit(lease, id, outcome)
    end
  elseif leases.is_missing(token) then
    local report = 'The lease %s was lost, so its steps are stuck. %s'
    damage.report(report:format(token, damage.REPAIR))
  else
    return ids
  end
  leases.drop(token)
  db.write('ZADD', key.lost, call.now, token)
  return ids
end

hooks.on('trim', function()
  for _, token in ipairs(db.page_up_to(key.lost, call.now - call.DAY)) do
    db.write('ZREM', key.lost, token)
  end
end)

return leases
