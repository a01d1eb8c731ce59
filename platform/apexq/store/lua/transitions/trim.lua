-- Deletes one page of what retention no longer keeps.
--
-- In:  ok_jobs, failed_jobs, triggers (ms to keep each), max_jobs (of each sort)
-- Out: more
-- Twice: finds nothing, or the next page

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local definitions = require('queues.definitions')
local key = require('runtime.keys')
local ledger = require('jobs.ledger')
local salvage = require('jobs.salvage')
local shapes = require('shapes')

local function trim_jobs(index, kept_for, max_jobs)
  local expired = db.read('ZCOUNT', index, '-inf', call.now - kept_for)
  local count = math.min(math.max(expired, db.read('ZCARD', index) - max_jobs), call.PAGE)
  local ids = db.read('ZRANGE', index, '-inf', call.now - call.HOUR, 'BYSCORE', 'LIMIT', 0, count)
  return salvage.delete_ended(index, ids)
end

local function trim_triggers(index, kept_for)
  local ids = db.page_up_to(index, call.now - kept_for)
  for _, id in ipairs(ids) do
    local name = db.text(key.trigger .. id, 'name')
    if name and db.text(key.trigger_ids, name) == id then
      db.set_text(key.trigger_ids, name, nil)
      db.write('DEL', key.runs .. name)
    end
    db.write('DEL', key.trigger .. id)
    db.write('ZREM', index, id)
  end
  return #ids == call.PAGE
end

local function forget_processes()
  for _, token in ipairs(db.page_up_to(key.lost, call.now - call.DAY)) do
    db.write('ZREM', key.lost, token)
  end
  for id, worker in pairs(db.records(shapes.process, key.workers)) do
    if call.now - worker.seen > worker.silence + call.MINUTE then
      db.put(nil, key.workers, id)
    end
  end
end

return function(args)
  ledger.expire()
  forget_processes()
  return {
    more = trim_jobs(key.ended .. 'ok', args.ok_jobs, args.max_jobs)
      or trim_jobs(key.ended .. 'not-ok', args.failed_jobs, args.max_jobs)
      or trim_triggers(key.ended .. 'triggers', args.triggers)
      or definitions.forget(call.now - 30 * call.DAY)
      or damage.forget(call.now - args.failed_jobs),
  }
end
