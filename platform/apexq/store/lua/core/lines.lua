-- Where ready steps wait. A *line* is a list of steps, oldest first, that are alike in everything
-- that decides when they may start: queue, priority, owner, job name and tier.
--
-- A line that has steps is always in a rotation: that of its *room*, or that of a gate in that
-- room. The room is normally the line's queue. A feature may keep rooms of its own, named
-- '<feature>/<queue>', from which no worker claims.

local call = require('runtime.call')
local counters = require('core.counters')
local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local rotation = require('core.rotation')
local tables = require('runtime.tables')
local wakes = require('core.wakes')

key.define_indexes({
  'line:', -- <room>:<job name>:<tier>:<lane> zset: id by order
  'backlog', -- hash: <queue>:<job name>:<tier> -> how many steps are ready
  'tenant_backlog', -- zset: tenant by how many steps are ready
})

---@class Counters
---@field ready_runs? integer the ready steps of tier 'run'
---@field ready_tenant_runs? integer those of them that have a tenant
---@field ready_others? integer those of tiers 'batch' and 'job' that have no tenant

---@class Line
---@field key string
---@field room string
---@field queue string
---@field lane string <priority>:<owner>
---@field member string <job name>:<tier>, its name within the lane
---@field priority integer
---@field owner string
---@field tenant? string
---@field name string
---@field tier string
---@field backlog_field string
---@field shared table a field that is set here shows in every line that differs only in its owner

local lines = {}

-- Recent lines by their keys, and their shared fields by the part of the key before the owner.
local MOST_REMEMBERED = 50
local remembered, remembered_count = {}, 0

local function remember(name, value)
  if remembered_count == MOST_REMEMBERED then
    remembered, remembered_count = {}, 0
  end
  remembered[name], remembered_count = value, remembered_count + 1
  return value
end

-- The fields of all the lines that differ only in their owner. Among many tenants nearly every
-- claim meets a new line, so a line inherits these instead of having its own.
local function shared_by(room, member, priority)
  local name, tier = member:match('^([^:]*):?(.*)')
  local queue = room:sub((room:find('/', 1, true) or 0) + 1)
  local shared = {
    room = room, queue = queue, member = member, name = name, tier = tier,
    priority = tonumber(priority), backlog_field = queue .. ':' .. member,
  }
  shared.__index, shared.shared = shared, shared
  return shared
end

---@return Line
function lines.at(room, lane, member)
  local full = key.line .. room .. ':' .. member .. ':' .. lane
  if remembered[full] then
    return remembered[full]
  end
  local priority, owner, rest = lane:match('^([^:]*):?(=?(.*))')
  local prefix = full:sub(1, #full - #owner - 1)
  local shared = remembered[prefix] or remember(prefix, shared_by(room, member, priority))
  local line = {key = full, lane = lane, owner = owner, tenant = rest ~= owner and rest or nil}
  return remember(full, setmetatable(line, shared))
end

function lines.of(job, step)
  local line, owner, tier = call.memo.line, jobs.owner(job), jobs.tier(job, step)
  if not (line and line.name == job.name and line.tier == tier and line.owner == owner
    and line.room == job.queue and line.priority == (job.priority or 0)) then
    line = lines.at(job.queue, (job.priority or '0') .. ':' .. owner, job.name .. ':' .. tier)
    call.memo.line = line
  end
  return line
end

function lines.is_queue(room)
  return not room:find('/', 1, true)
end

-- Tells workers that a room has something new at which to look.
function lines.announce(room)
  if lines.is_queue(room) then
    wakes.ask(room)
  end
end

-- The id and the order of a line's first step.
function lines.first(line)
  local found = db.read('ZRANGE', line.key, '0', '0', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- Keeps the totals that backlog.lua reads. Only the lines of queues count.
local function count(line, steps)
  if line.room ~= line.queue then
    return
  end
  db.add(key.backlog, line.backlog_field, steps)
  if line.tenant then
    db.add_score(key.tenant_backlog, line.tenant, steps)
  end
  if line.tier == 'run' then
    counters.add('ready_runs', steps)
    counters.add('ready_tenant_runs', line.tenant and steps or 0)
  elseif line.tier ~= 'free' and not line.tenant then
    counters.add('ready_others', steps)
  end
end

-- A step is written to its line only in `settle`, because the worker that made it ready often
-- claims it in the same script. Until then it is an *arrival*. The table `arrivals` is a list of
-- them, in order. It also maps each step's id to its arrival, until the step is removed.
---@param place? number for its lane, if that is not to start at the back
function lines.add(line, id, order, place)
  local arrivals = call.memo.arrivals or tables.with_room_for_2_of_each()
  local arrival = {line = line, id = id, order = order, place = place}
  call.memo.arrivals, arrivals[#arrivals + 1], arrivals[id] = arrivals, arrival, arrival
end

local function note_shrunk(line)
  call.memo.shrunk = call.memo.shrunk or {}
  call.memo.shrunk[line] = true
end

function lines.remove(line, id)
  local arrivals = call.memo.arrivals
  if arrivals and arrivals[id] and arrivals[id].line.key == line.key then
    arrivals[id] = nil
    if #arrivals == 1 then
      call.memo.arrivals = nil -- there is nothing left for `settle` to write
    end
    return
  end
  db.write('ZREM', line.key, id)
  count(line, -1)
  local head = call.memo.head
  if head and head.line == line then
    head.left = head.left - 1
    if head.left > 0 then
      return -- the line is alone in its lane and still has steps, so it keeps its place
    end
  end
  note_shrunk(line)
end

-- The rotation needs to hear only of a step that is now first in its line.
local function write_arrivals(arrivals)
  local first_order, added = {}, {}
  for i = 1, #arrivals do
    local arrival = arrivals[i]
    local line = arrival.line
    if arrivals[arrival.id] == arrival then
      first_order[line] = first_order[line] or select(2, lines.first(line)) or math.huge
      db.write('ZADD', line.key, db.as_text(arrival.order), arrival.id)
      added[line] = (added[line] or 0) + 1
      if arrival.order < first_order[line] then
        first_order[line] = arrival.order
        rotation.join(line.room, line, arrival.order, arrival.place)
        db.write('SADD', key.queues, line.queue)
        lines.announce(line.room)
      end
    end
  end
  for line, steps in pairs(added) do
    count(line, steps)
  end
end

local function settle_shrunk(line, head)
  local was_all = head and head.line == line and head.is_all and head.left == 0
  local order = not was_all and select(2, lines.first(line))
  if order then
    db.write('ZADD', rotation.lane_key(line.room, line.lane), 'XX', db.as_text(order), line.member)
  else
    rotation.leave(line.room, line, was_all)
    hooks.run('emptied', line)
  end
end

-- Brings the lines and their rotations up to date. Whatever looks at a rotation calls this first.
function lines.settle()
  local memo = call.memo
  local arrivals, shrunk = memo.arrivals, memo.shrunk
  if arrivals then
    memo.arrivals, memo.head = nil, nil
    write_arrivals(arrivals)
  end
  if shrunk then
    memo.shrunk = nil
    for line in pairs(shrunk) do
      settle_shrunk(line, memo.head)
    end
  end
  memo.head = nil
end

-- A line has started a step while others wait. If that ends its lane's turn, the lane goes to the
-- back, unless the claim has just taken its last step.
function lines.note_start(line)
  local head, has_had_turn = call.memo.head, rotation.count_step(line)
  local is_gone = head and head.is_all and head.left == 0 and not call.memo.arrivals
  lines.settle()
  if has_had_turn and not is_gone then
    rotation.send_to_back(line.room, line)
  end
end

-- The line and the ids of the arrivals, if they are all in one line, in order, and their queue has
-- no other steps. A batch's next chunks usually are such steps, and then they never need to be
-- written to a line.
function lines.sole_arrivals(queue)
  local arrivals = call.memo.arrivals
  local line = arrivals and #arrivals <= call.PAGE and arrivals[1].line
  if not line or line.room ~= queue then
    return nil
  end
  local ids, last_order = {}, 0
  for i = 1, #arrivals do
    local arrival = arrivals[i]
    if arrival.line ~= line or arrival.order < last_order or arrivals[arrival.id] ~= arrival then
      return nil
    end
    ids[i], last_order = arrival.id, arrival.order
  end
  if rotation.is_empty(queue) then
    return line, ids
  end
end

-- The only line of a room, if that is known without reading its rotation. That is the usual case
-- for a backlog of one job.
function lines.sole_line(room)
  local line = remembered[counters.get().sole_line]
  return line and line.room == room and line
end

-- A lane's first line, and the `member` of the line after it.
function lines.leading(room, lane)
  local members = db.read('ZRANGE', rotation.lane_key(room, lane), '0', '1')
  return lines.at(room, lane, members[1] or ''), members[2]
end

-- The ids of up to `most` steps that come before any step of the `rival` line. There may be none,
-- if the lane had the line too early. The next `settle` corrects that.
function lines.head(line, rival, most)
  local ids
  if rival then
    local rivals_order = db.read('ZSCORE', rotation.lane_key(line.room, line.lane), rival)
    ids = db.page_up_to(line.key, rivals_order, most)
  else
    ids = db.read('ZRANGE', line.key, '0', most == 1 and '1' or most)
  end
  -- Remembering what was read saves `settle` from reading the line again.
  call.memo.head = not rival and {line = line, left = #ids, is_all = #ids <= most}
  call.memo.line = line
  if rival or not ids[1] then
    note_shrunk(line)
  end
  ids[most + 1] = nil
  return ids
end

return lines
