-- Takes the store over from the processes of an older release, without running any step twice.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local state = require('runtime.state')
local steps = require('core.steps')
local wakes = require('core.wakes')

local handover = {}

local FOR_THE_UPGRADE = 'upgrade' -- pauses as `true` does, and tells this pause from an operator's
local STEPS_NAMED = 10

-- The old release's leases: those that have not run out, or all of them if Redis has been out of
-- reach, so that their workers could not renew them.
local function live_tokens(lease)
  local old = state.change()
  local watch = old.watched_since and math.abs(call.now - old.watched_at) <= lease / 3
  old.watched_since, old.watched_at = watch and old.watched_since or call.now, call.now
  local from = call.now - old.watched_since >= lease and call.now or '-inf'
  return db.read('ZRANGE', key.expiries, from, '+inf', 'BYSCORE')
end

-- Records were JSON in format 1, and MessagePack in format 2. A damaged one reads as empty.
local function decoded(stored)
  local decode = call.state.format == 1 and cjson.decode or cmsgpack.unpack
  local is_readable, record = pcall(decode, stored)
  return is_readable and type(record) == 'table' and record or {}
end

local function label_of(step_id)
  local job_key = key.job .. steps.job_id(step_id)
  local job = decoded(call.state.format == 1 and db.text(job_key, 'record') or db.text(job_key))
  return ('%s (%s)'):format(job.name or 'a job', step_id)
end

-- How many steps the old workers are running, and the names and ids of the first few.
function handover.running_steps(tokens)
  local count, labels = 0, {}
  for _, token in ipairs(tokens or db.read('ZRANGE', key.expiries, 0, -1)) do
    local lease = decoded(db.text(key.root .. 'leases', token))
    for _, id in ipairs(lease.steps or {lease.step and lease.step:match(':(.*)')}) do
      count, labels[#labels + 1] = count + 1, #labels < STEPS_NAMED and label_of(id) or nil
    end
  end
  return count, labels
end

-- Pauses all queues, so that old workers finish their steps and start no more. Returns what they
-- are still running.
function handover.wait_for_old_workers(lease)
  state.change().paused['*'] = call.state.paused['*'] or FOR_THE_UPGRADE
  return handover.running_steps(live_tokens(lease))
end

local function rename(from, to)
  if db.exists(key.root .. from) then
    redis.call('RENAME', key.root .. from, key.root .. to)
  end
end

local function leave_format_1()
  local queues = db.read('HKEYS', key.queues)
  db.delete(key.queues)
  for _, queue in ipairs(queues) do
    db.write('SADD', key.queues, queue)
  end
  rename('flex', 'old-flex')
  db.delete(key.lock)
end

local function leave_format_2()
  for _, field in ipairs(db.read('HKEYS', key.backlog)) do
    db.write('SADD', key.queues, field:match('^[^:]*'))
  end
  rename('gates', 'throttles')
end

-- The old releases woke their workers with Celery messages. Returns how many each list has.
local function count_messages()
  local counts = {}
  for _, queue in ipairs(wakes.queues()) do
    local list = call.state.list_prefix .. call.app .. '.' .. queue
    counts[list] = db.read('LLEN', list)
  end
  return counts
end

-- From here on the format is the new one, which old processes refuse. The steps that they were
-- still running have lost their workers, and the rebuild runs those again. Returns what is left to
-- do.
function handover.shut_out_old_processes()
  local old = call.state
  if old.format == 1 then
    leave_format_1()
  else
    leave_format_2()
  end
  local progress = {messages = count_messages()}
  local totals = old.format == 1 and old or db.record({}, key.counters) or {}
  db.put({
    fires = totals.fires or 0, lateness = totals.lateness or 0,
    lateness_total = totals.lateness_total or 0,
  }, key.fires)
  for _, name in ipairs({key.beats, key.workers, key.lost}) do
    db.delete(name)
  end
  old.paused['*'] = old.paused['*'] == true or nil
  call.state = {
    format = state.FORMAT, born = call.nonce(), limits = old.limits,
    paused = old.paused, paused_jobs = old.paused_jobs or {}, throttles = old.throttles or {},
    declared = old.declared, pressure = old.pressure, rewinding = old.rewinding,
  }
  state.change()
  return progress
end

-- Takes one page of the old messages off a list. Celery's own tasks, which may share the list, are
-- put back. True if there may be more.
---@param left table<string, integer> by list, how many messages are yet to be looked at
function handover.drop_old_messages(left)
  local list, count = next(left)
  if not list then
    return false
  end
  local page = math.min(count, 5 * call.PAGE)
  for _, message in ipairs(page > 0 and redis.call('RPOP', list, page) or {}) do
    if not (message:find('"task":"apexq%.step"') or message:find('"task":"apexq%.turn"')) then
      db.write('LPUSH', list, message)
    end
  end
  left[list] = count > page and count - page or nil
  return true
end

return handover
