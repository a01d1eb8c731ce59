-- Turns the records of format 2 into those of format 3. The indexes are left to the rebuild.
--
-- Format 2 kept a few facts only in its indexes, and these move into the records. A step that was
-- waiting for quota, or was suspended with its batch, keeps that state, and the rebuild admits it
-- again. A record that has been converted already comes out the same.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')
local steps = require('core.steps')
local triggers = require('features.schedules.triggers')

local format_2 = {}

local function remove(record, fields)
  for _, field in ipairs(fields) do
    record[field] = nil
  end
end

-- A step was charged when it became ready. If that was over a day ago, the charge has lapsed.
local function convert_step(step)
  if step.paid then
    step.charged = (step.since or call.now) > call.now - call.DAY or nil
  end
  step.place = step.state == 'overlap' and step.place or nil
  remove(step, {'paid', 'prepaid', 'has_waited', 'first_since'})
end

-- A batch that had given up its slot was in the flex queue with all its steps. Now it is there only
-- for a step that waits for nothing else.
local function convert_flex_place(job)
  local waits_for_slot = not job.chunks
  for _, step in ipairs(steps.of(job)) do
    waits_for_slot = waits_for_slot or step.chunk and not step.due
  end
  if waits_for_slot then
    job.flex_place = job.flex_place or tonumber(db.read('ZSCORE', key.flex, job.id))
  end
  if job.chunks then
    job.step.state, job.gave_up_slot = 'chunks', true
  end
end

-- True if the job had to be changed.
function format_2.job(job)
  if not (job.step or job.chunks or job.gave_up_schedule) then
    return false
  end
  for _, step in ipairs(steps.of(job)) do
    convert_step(step)
    call.work_left = call.work_left - 0.5
  end
  if job.step and job.step.state == 'slot' then
    convert_flex_place(job)
  end
  if job.gave_up_schedule then
    job.remark = 'A schedule that it asked for was given up, since its name was still taken.'
  end
  job.holds_key = job.unique and db.text(key.unique, job.unique) == job.id or nil
  job.status = job.ended and job.status
  remove(job, {'needs', 'reserved', 'gave_up_schedule'})
  return true
end

function format_2.trigger(id)
  local trigger = triggers.get(id)
  if trigger then
    trigger.is_replaced = db.text(key.trigger_ids, trigger.name) ~= id or nil
    trigger.memory_mark = tonumber(db.read('ZSCORE', key.fires_awaiting_memory, id))
    trigger.is_stalled = nil
    trigger.overlap = trigger.overlap ~= 'wait' and trigger.overlap or nil
    trigger.misfire = trigger.misfire ~= 'once' and trigger.misfire or nil
  end
end

-- Paused jobs had records among those of the throttles. Returns the cursor for the next page.
function format_2.throttles(cursor)
  local page, next_cursor = db.scan('HSCAN', key.throttles, cursor)
  for gate in pairs(page) do
    if not gate:find('^throttle:') then
      db.put(nil, key.throttles, gate)
    end
  end
  return next_cursor
end

-- Moves one page of the tenants' executions in an hour from a zset to a hash. True if there was
-- one.
function format_2.tenant_use(zset, hour)
  local page = db.as_table(db.read('ZRANGE', zset, 0, call.PAGE - 1, 'WITHSCORES'))
  for tenant, executions in pairs(page) do
    db.add(key.tenant_charges .. db.as_text(hour * 60 + 59), tenant, tonumber(executions))
    db.write('ZREM', zset, tenant)
  end
  return next(page) ~= nil
end

return format_2
