-- Where ready steps wait for a worker, and which goes next.
--
-- The steps of one job name, priority and party are a line, oldest first. The lines of one
-- priority and party are a lane, in which the line with the oldest step goes first. A queue's
-- lanes go by priority, and within that take turns. So finding the next step is three look-ups.

local lines = ...
local call = require('runtime.call')
local counters = require('runtime.counters')
local db = require('runtime.db')
local gates = require('queues.gates')
local jobs = require('jobs.jobs')
local key = require('runtime.keys')
local steps = require('jobs.steps')

local PLACES_PER_PRIORITY = 2 ^ 44

---@class Line
---@field id string <queue>:<job name>:<lane>
---@field queue string
---@field lane string <priority>:<party>
---@field tenant? string
---@field name string
---@field key string
---@field lane_key string
---@field parked_key string
local latest = {} -- the next one asked for is usually the same

---@return Line
function lines.at(queue, lane, name)
  local is_same_queue = queue == latest.queue and call.app == latest.app
  if not (is_same_queue and name == latest.name and lane == latest.lane) then
    local id = queue .. ':' .. name .. ':' .. lane
    latest = {
      app = call.app, id = id, queue = queue, lane = lane, name = name,
      tenant = lane:match('^[^:]*:=(.*)'),
      key = key.line .. id, lane_key = key.lane .. queue .. ':' .. lane,
      parked_key = key.parked_in .. queue .. ':' .. lane,
      backlog_field = queue .. ':' .. name,
    }
  end
  return latest
end

function lines.of(job)
  return lines.at(job.queue, (job.priority or '0') .. ':' .. jobs.party(job), job.name)
end

local function last_place(lane)
  return counters.next_turn() - lane:match('^[^:]+') * PLACES_PER_PRIORITY
end

local function count(line, steps_added)
  db.write('HINCRBY', key.backlog, line.backlog_field, steps_added)
  if line.tenant then
    db.write('ZINCRBY', key.tenant_backlog, steps_added, line.tenant)
  end
end

local function file_arrivals(arrivals)
  local oldest = {}
  for _, arrival in ipairs(arrivals) do
    local line, order = arrival.line, arrival.step.order
    if arrivals[arrival.step] == arrival then
      db.write('ZADD', line.key, order, arrival.id)
      count(line, 1)
      if order < (oldest[line.key] or math.huge) then
        oldest[line.key] = order
        if not db.text(line.parked_key, line.name) then
          db.write('ZADD', line.lane_key, 'LT', order, line.name)
          db.write('ZADD', key.lanes .. line.queue, 'NX', last_place(line.lane), line.lane)
          call.to_wake[line.queue] = true
        end
      end
    end
  end
end

-- A step is filed only at the flush, since the turn that made it ready may claim it before that.
function lines.park(job, step)
  local arrivals = db.memo.arrivals
  if not arrivals then
    arrivals = {}
    db.memo.arrivals = arrivals
    db.before_flush(file_arrivals, arrivals)
  end
  local arrival = {job = job, step = step, id = steps.id(job, step), line = lines.of(job)}
  arrivals[#arrivals + 1], arrivals[step] = arrival, arrival
end

-- Files a line under its first step. One that is empty or parked leaves its lane, and a lane that
-- is then empty leaves its queue.
local function refile(line)
  local first = db.read('ZRANGE', line.key, '0', '0', 'WITHSCORES')
  local gate = db.text(line.parked_key, line.name)
  if first[1] and not gate then
    return db.write('ZADD', line.lane_key, first[2], line.name)
  elseif gate and not first[1] then
    db.set_text(line.parked_key, line.name, nil)
    gates.forget(line, gate)
  end
  if line.tenant then
    db.write('ZREMRANGEBYSCORE', key.tenant_backlog, '-inf', '0')
  end
  local names = db.read('ZRANGE', line.lane_key, '0', '1')
  db.write('ZREM', line.lane_key, line.name)
  if not names[2] and (names[1] or line.name) == line.name then
    db.write('ZREM', key.lanes .. line.queue, line.lane)
  end
end

-- For a gate to park it. Returns the place of its lane, which it is to have again.
function lines.take_out(line, gate)
  db.set_text(line.parked_key, line.name, gate)
  db.afterwards(line.key, refile, line)
  return db.read('ZSCORE', key.lanes .. line.queue, line.lane)
end

-- The lines of a lane that are parked on a gate. It must follow a flush.
function lines.parked(queue, lane, gate)
  local found = {}
  for name, own in pairs(db.as_table(db.read('HGETALL', key.parked_in .. queue .. ':' .. lane))) do
    found[#found + 1] = own == gate and lines.at(queue, lane, name) or nil
  end
  return found
end

function lines.put_back(line, place)
  db.set_text(line.parked_key, line.name, nil)
  db.write('ZADD', line.lane_key, 0, line.name)
  db.write('ZADD', key.lanes .. line.queue, 'LT', place, line.lane)
  db.afterwards(line.key, refile, line)
end

function lines.drop(line, id)
  db.write('ZREM', line.key, id)
  count(line, -1)
  if line ~= db.memo.unrivalled_line then
    db.afterwards(line.key, refile, line)
  end
end

function lines.withdraw(job, step)
  local arrivals = db.memo.arrivals
  if arrivals and arrivals[step] then
    arrivals[step] = nil
  else
    lines.drop(lines.of(job), steps.id(job, step))
  end
end

function lines.has_ready(queue)
  local lanes = key.lanes .. queue
  return db.read('EXISTS', lanes, key.openings .. queue) > 0 -- nearly always, one command tells
    and (db.read('EXISTS', lanes) == 1 or gates.has_opening(queue))
end

-- Whether `next` would see all that is ready, without a flush.
function lines.are_filed()
  return not (db.memo.arrivals or db.has_follow_ups())
end

-- The step that has just become ready, if no other is in its queue.
---@return Job?, Step?
function lines.sole_arrival(queue)
  local arrivals = db.memo.arrivals
  local arrival = arrivals and #arrivals == 1 and arrivals[arrivals[1].step]
  if arrival and arrival.line.queue == queue and not db.has_follow_ups() then
    if not lines.has_ready(queue) then
      return arrival.job, arrival.step
    end
  end
end

-- The lane or the open gate whose turn it is, and whether others wait.
function lines.first_lane(queue)
  local lanes = db.read('ZRANGE', key.lanes .. queue, '0', '1')
  return lanes[1], lanes[2] ~= nil
end

-- A lane's next line, and the ids of the steps that may be claimed from it in a row: as many as
-- `wanted(job name)` at most. There may be none, if the line was filed too far ahead.
---@return Line, string[]
function lines.next(queue, lane, wanted)
  local names = db.read('ZRANGE', key.lane .. queue .. ':' .. lane, '0', '1')
  local line = lines.at(queue, lane, names[1] or '')
  local most = wanted(line.name)
  local ids = names[2]
    and db.page_up_to(line.key, db.read('ZSCORE', line.lane_key, names[2]), most)
    or db.read('ZRANGE', line.key, '0', db.as_text(most))
  if ids[most + 1] then
    db.memo.unrivalled_line = line -- alone in its lane, so its place there can wait
  else
    db.afterwards(line.key, refile, line)
  end
  ids[most + 1] = nil
  return line, ids
end

function lines.send_lane_to_the_back(line)
  db.write('ZADD', key.lanes .. line.queue, last_place(line.lane), line.lane)
end

-- How many steps are ready, by queue and job name. It has every queue that ever had one.
function lines.backlogs()
  if not db.memo.backlogs then
    db.memo.backlogs = {}
    for field, ready in pairs(db.as_table(db.read('HGETALL', key.backlog))) do
      local queue, name = field:match('^([^:]*):(.*)$')
      db.memo.backlogs[queue] = db.memo.backlogs[queue] or {}
      db.memo.backlogs[queue][name] = tonumber(ready) > 0 and tonumber(ready) or nil
    end
  end
  return db.memo.backlogs
end

function lines.backlog(queue)
  local total = 0
  for _, ready in pairs(lines.backlogs()[queue] or {}) do
    total = total + ready
  end
  return total
end
