-- A worker's heartbeat: it is alive, and so are its leases. An expired lease that
-- nobody has recovered is as good as any. It also replaces any wake that went missing.
--
-- In:  worker (id), about (a Process), tokens, lease (ms), definitions (a digest)
-- Out: lost, the tokens whose steps must stop, since recovery took their lease
--      stopping, the jobs whose steps must stop; see features/stopping.lua
--      has_backlog, if a wake was waiting in one of its queues
--      unpublished, if the store does not have its definitions
-- Twice: the same

local call = require('runtime.call')
local clock = require('core.clock')
local definitions = require('core.definitions')
local gates = require('core.gates')
local key = require('runtime.keys')
local leases = require('core.leases')
local pressure = require('runtime.pressure')
local processes = require('core.processes')
local stopping = require('features.stopping')
local wakes = require('core.wakes')

return function(args)
  clock.note_report(args.lease)
  pressure.measure(0)
  processes.report(key.workers, args.worker, args.about)

  local reply = {lost = {}, stopping = stopping.jobs(), has_backlog = false}
  reply.unpublished = not definitions.keep(args.definitions)
  if not reply.unpublished then
    definitions.replace_unused(args.definitions, call.now - args.lease / 2)
  end
  for _, token in ipairs(args.tokens) do
    if leases.exists(token) then
      leases.extend(token, args.lease)
    elseif leases.was_taken_away(token) then
      table.insert(reply.lost, token)
    end
  end
  gates.open_those_due()
  for _, queue in ipairs(args.about.queues) do
    wakes.ask(queue)
    reply.has_backlog = reply.has_backlog or wakes.is_pending(queue)
  end
  return reply
end
