-- Does one page of the migration from format 1. All its progress is in the store, so any beat or
-- worker can go on where another was killed.
--
-- In:  lease (ms); dismissed, once the caller has told the old workers to stop consuming
-- Out: done; or running, how many steps of old workers it waits for; or dismiss, the old workers
--      to tell and their queues; or nothing, if there is more to do
-- Twice: does the next page

local call = require('runtime.call')
local damage = require('runtime.damage')
local db = require('runtime.db')
local handover = require('format_1.handover')
local key = require('runtime.keys')
local old_jobs = require('format_1.jobs')
local old_triggers = require('format_1.triggers')
local state = require('runtime.state')

local function drop(subject, kind)
  db.write('UNLINK', key.root .. kind .. ':' .. subject)
  return 1
end

-- By the start of a key's name. Each returns how much work it did, counted in plain jobs, and
-- whether the key needs another call. A key that is converted already is left alone.
local CONVERTERS = {
  job = old_jobs.convert,
  trigger = old_triggers.convert,
  runs = old_triggers.convert_runs,
  requested = drop,
  running = drop,
}

local function convert(name)
  local kind, subject = name:sub(#key.root + 1):match('^(%a+):(.*)')
  if not CONVERTERS[kind] then
    return 0
  end
  local is_converted, work, is_unfinished = pcall(CONVERTERS[kind], subject, kind)
  if is_converted then
    db.flush()
  else
    damage.set_aside('could not be upgraded (' .. tostring(work) .. ')', name)
  end
  db.begin() -- drops what would follow from a change, since other records are still in format 1
  return is_converted and work or 1, is_unfinished
end

-- The cursor for the next page, which is the same one if this page was too much for one call.
local function convert_page(cursor)
  local found, work = redis.call('SCAN', cursor, 'MATCH', key.root .. '*', 'COUNT', 100), 0
  for _, name in ipairs(found[2]) do
    local done, is_unfinished = convert(name)
    work = work + done
    if is_unfinished or work > call.PAGE then
      return cursor
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

return function(args)
  if call.state and call.state.format == 1 then
    local running = handover.wait_for_old_workers(args.lease)
    if running > 0 then
      return {running = running}
    end
    handover.shut_out_old_processes()
    return {}
  end

  local upgrade = call.state and call.state.upgrade
  if not upgrade then
    return {done = true}
  elseif upgrade.dismiss and not args.dismissed then
    return {dismiss = upgrade.dismiss}
  elseif upgrade.dismiss then
    state.change().upgrade.dismiss = nil
  elseif next(upgrade.messages) then
    handover.drop_old_messages(state.change().upgrade.messages)
  else
    local cursor = convert_page(upgrade.cursor)
    state.change().upgrade = cursor and {messages = {}, cursor = cursor}
    if not cursor then
      db.write('UNLINK', key.root .. 'old-flex')
    end
  end
  call.to_wake = {}
  return {}
end
