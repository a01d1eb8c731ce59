-- Does one page of an upgrade or a repair. All the progress is in the store, so any process can go
-- on where another was killed.
--
-- In:  lease (ms); repair, to begin one
-- Out: done; or running and steps, how many steps of old workers it waits for, and some of them;
--      or phase, the one that is next
-- Twice: does the next page

local call = require('runtime.call')
local db = require('runtime.db')
local format_1 = require('upgrade.format_1')
local format_2 = require('upgrade.format_2')
local handover = require('upgrade.handover')
local hooks = require('core.hooks')
local inbox = require('core.inbox')
local key = require('runtime.keys')
local processes = require('core.processes')
local rebuild = require('core.rebuild')
local state = require('runtime.state')
local wakes = require('core.wakes')

local function convert_job(id)
  local is_format_1 = redis.call('TYPE', key.job .. id).ok == 'hash'
  local job = is_format_1 and format_1.job(id)
  if is_format_1 and not job then
    return 'more errors'
  end
  job = job or cmsgpack.unpack(db.text(key.job .. id))
  job.id = id
  if format_2.job(job) or is_format_1 then
    db.put(job, key.job .. id)
  end
end

local function convert(name, cursor)
  local kind, subject = key.parse(name)
  if kind == 'job' then
    return convert_job(subject)
  elseif kind == 'trigger' then
    format_1.trigger(subject)
    format_2.trigger(subject)
  elseif kind == 'runs' then
    format_1.runs(subject)
  elseif kind == 'throttles' then
    return format_2.throttles(cursor)
  elseif kind == 'tenant_use_in' then
    return format_2.tenant_use(name, subject)
  end
end

-- Each does one page, and returns true if there may be more. A repair begins at `check`.
local PHASES = {
  {'messages', function(progress) return handover.drop_old_messages(progress.messages) end},
  {'convert', function(progress) return rebuild.scan(progress, call.PAGE, convert, 'upgraded') end},
  {'check', rebuild.phases.check},
  {'clear', rebuild.phases.clear},
  {'index', rebuild.phases.index},
  {'settle', rebuild.phases.settle},
  {'tick', function() return hooks.ask('tick') end},
  {'inbox', inbox.accept},
}

local function do_a_page(progress)
  for i, phase in ipairs(PHASES) do
    if phase[1] == progress.phase then
      progress.phase = phase[2](progress) and phase[1] or PHASES[i + 1] and PHASES[i + 1][1]
      return
    end
  end
end

return function(args)
  local format = call.state and call.state.format
  if format and format < state.FORMAT and not args.repair then
    local running, steps = handover.wait_for_old_workers(args.lease)
    if running > 0 then
      return {running = running, steps = steps}
    end
    local progress = handover.shut_out_old_processes()
    call.state.rebuild, progress.phase, progress.lease = progress, 'messages', args.lease
    return {phase = progress.phase}
  elseif format ~= state.FORMAT or not (call.state.rebuild or args.repair) then
    return {done = true}
  end

  local progress = state.change().rebuild
    or {phase = 'check', lease = args.lease, repairing_since = call.now}
  call.state.rebuild = progress
  do_a_page(progress)
  if not progress.phase then
    call.state.rebuild = nil
    processes.excuse_silence(progress.repairing_since or call.now)
    wakes.ask_all()
  end
  return {phase = progress.phase, done = not progress.phase or nil}
end
