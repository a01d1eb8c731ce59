-- Derives every index and counter from the records, a page at a time. It serves upgrades,
-- `apexq doctor --repair` and the tests' audit. The store is closed to other scripts meanwhile.
--
-- The progress is kept in the state, so any process can go on where another was killed. The phases:
--
--   check    gives each lost record a stand-in, while the old indexes still know of it
--   clear    deletes every key that is not a record
--   index    reads each record, and adds it to the indexes
--   settle   moves on whatever needed all the indexes to be there first

local call = require('runtime.call')
local counters = require('core.counters')
local damage = require('runtime.damage')
local db = require('runtime.db')
local endings = require('core.endings')
local hooks = require('core.hooks')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local leases = require('core.leases')
local outcomes = require('core.outcomes')
local plans = require('core.plans')
local salvage = require('core.salvage')
local steps = require('core.steps')

key.define_indexes({
  'rebuild_seen', -- set of the keys other than jobs that were indexed, since SCAN may repeat one
  'rebuild_leased', -- set of the ids of the steps that leases list
  'rebuild_unsettled', -- zset: '<kind> <subject>' in the order in which to settle them
})

---@class Progress
---@field phase string
---@field lease integer how long a lease lasts
---@field repairing_since? integer not set for an upgrade
---@field is_restore? true the records have come from a backup
---@field cursor? string of SCAN; nil once that has come to its end
---@field process? string the one that gave the cursors
---@field keys? string[] those that SCAN gave, and that are yet to be visited
---@field within? string the cursor within the last of those

local rebuild = {phases = {}}

local checkers, readers, settlers = {}, {}, {}

-- Has `work(subject, cursor)` called for each key of a kind, in the phase `check` or `index`. To do
-- a large key in pages, it returns the cursor with which it is to be called again.
function rebuild.check_with(kind, work)
  checkers[kind] = work
end

function rebuild.index_with(kind, work)
  readers[kind] = work
end

-- Returns a function with which a reader asks for `work(subject)` to run in the phase `settle`.
function rebuild.settle_with(kind, work)
  settlers[kind] = work
  return function(subject, order)
    db.write('ZADD', key.rebuild_unsettled, order or 0, kind .. ' ' .. subject)
  end
end

-- Calls `visit(name, cursor)` for about a page of the app's keys. True if there may be more. A key
-- that makes it fail is set aside, or the store would stay closed for ever.
---@param progress Progress
---@param purpose? string for the report: what could not be done to such a key
function rebuild.scan(progress, page_size, visit, purpose)
  -- A cursor holds only for the Redis process that gave it, so after a restart or a failover the
  -- scan begins again. The address of a built-in table tells one process from another.
  if progress.process ~= tostring(string) then
    progress.process, progress.cursor = tostring(string), '0'
    progress.within = progress.within and '0'
  end
  if not (progress.keys and progress.keys[1]) then
    local pattern = key.root .. '*'
    local found = redis.call('SCAN', progress.cursor or '0', 'MATCH', pattern, 'COUNT', page_size)
    progress.cursor, progress.keys = found[1] ~= '0' and found[1] or nil, found[2]
  end
  local keys = progress.keys
  call.work_left = page_size
  while keys[1] and call.work_left > 0 do
    local has_succeeded, result = pcall(visit, keys[#keys], progress.within)
    if not has_succeeded and redis.call('EXISTS', keys[#keys]) == 1 then
      local problem = ('could not be %s (%s)'):format(purpose or 'indexed', tostring(result))
      damage.set_aside(problem, keys[#keys])
      db.delete(keys[#keys])
    end
    progress.within = has_succeeded and result or nil
    if progress.within then
      return true
    end
    call.work_left, keys[#keys] = call.work_left - 1, nil
  end
  return keys[1] ~= nil or progress.cursor ~= nil
end

function rebuild.phases.check(progress)
  return rebuild.scan(progress, 2 * call.PAGE, function(name, cursor)
    local kind, subject = key.parse(name)
    return checkers[kind] and checkers[kind](subject, cursor)
  end)
end

function rebuild.phases.clear(progress)
  local has_more = rebuild.scan(progress, 2 * call.PAGE, function(name)
    if not select(3, key.parse(name)) then
      db.delete(name)
    end
  end)
  if not has_more then
    counters.create()
  end
  return has_more
end

rebuild.index_with('plans', plans.reindex)

function rebuild.phases.index(progress)
  return rebuild.scan(progress, call.PAGE, function(name, cursor)
    local kind, subject = key.parse(name)
    if kind == 'job' then
      return readers.job(subject)
    elseif readers[kind] and (cursor or db.read('SISMEMBER', key.rebuild_seen, name) == 0) then
      db.write('SADD', key.rebuild_seen, name)
      return readers[kind](subject, cursor)
    end
  end)
end

function rebuild.phases.settle()
  local page = db.read('ZRANGE', key.rebuild_unsettled, 0, call.PAGE - 1)
  local done = 0
  while page[done + 1] and call.work_left > 0 do
    done, call.work_left = done + 1, call.work_left - 1
    local kind, subject = page[done]:match('^(%S+) (.*)')
    db.write('ZREM', key.rebuild_unsettled, page[done])
    settlers[kind](subject)
  end
  if done == 0 then
    db.delete(key.rebuild_seen)
    db.delete(key.rebuild_leased)
  end
  return done > 0
end

-- The rest is how the core's own records are rebuilt.

rebuild.check_with('by_status', function(subject, cursor)
  local filing, name = subject:match('^([^:]*):(.*)')
  if not jobs.IS_FINAL[filing] then
    local page, next_cursor = db.scan('ZSCAN', key.by_status .. subject, cursor)
    for id, order in pairs(page) do
      call.work_left = call.work_left - 3
      if not jobs.is_readable(id) then
        salvage.stand_in(id, name, tonumber(order), filing)
      end
    end
    return next_cursor
  end
end)

local function is_broken(job)
  return job.damaged and not job.ended or salvage.lacks_chunks(job)
end

local settle_job = rebuild.settle_with('job', function(id)
  local job = jobs.get(id)
  if job and is_broken(job) then
    return salvage.fail(job, salvage.LOST)
  end
  for _, step in ipairs(job and steps.of(job) or {}) do
    call.work_left = call.work_left - 1
    if step.state == 'running' then
      if db.read('SISMEMBER', key.rebuild_leased, steps.id(job, step)) == 0 then
        outcomes.record(job, step, {outcome = 'lost'})
      end
    elseif step.state and not steps.is_known_state(step.state) then -- an older format had it
      steps.admit(job, step)
    end
  end
end)

local function index_steps(job)
  local is_settled = not is_broken(job)
  for _, step in ipairs(steps.of(job)) do
    call.work_left = call.work_left - 0.5
    counters.reach('sequence', step.order or 0)
    steps.index(job, step)
    steps.count_held(job, step.state, 1)
    is_settled = is_settled and steps.is_known_state(step.state)
  end
  if not is_settled then
    settle_job(job.id, job.order)
  end
end

rebuild.index_with('job', function(id)
  local job = jobs.get(id)
  local is_open = job and (job.step or job.chunks or not job.ended)
  -- Indexing an open job twice would count its steps twice.
  if not job or is_open and job.status
    and db.read('ZSCORE', jobs.status_index(jobs.filed_as(job), job.name), id) then
    return
  end
  jobs.track(job, false)
  counters.reach('order', job.order)
  indexes.add(job)
  indexes.add_failure(job)
  hooks.run('reindex', job)
  if is_open then
    index_steps(job)
  else
    endings.add(job)
  end
end)

rebuild.index_with('lease', function(token)
  local lease = leases.get(token)
  if lease then
    leases.extend(token, call.state.rebuild.lease)
    for _, id in ipairs(lease.steps) do
      db.write('SADD', key.rebuild_leased, id)
    end
    hooks.run('reindex_lease', lease)
  end
end)

return rebuild
