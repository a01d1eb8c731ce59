-- A process meets the store, and gives an empty one its state.
--
-- In:  limits; born, if it has met a store here before
-- Out: format, as stored; supported, the one that this release reads; born; limits; rebuilding;
--      closed; for an older format also running and steps, how many are running and some of them
-- Twice: the state exists

local call = require('runtime.call')
local counters = require('core.counters')
local damage = require('runtime.damage')
local db = require('runtime.db')
local handover = require('upgrade.handover')
local key = require('runtime.keys')
local state = require('runtime.state')

local LOST = 'Redis lost the data that running processes knew, as after a FLUSHALL or a restart '
  .. 'without persistence. Jobs, schedules made by calls, and pauses from before may be gone.'

return function(args)
  if not call.state then
    call.state = {
      format = state.FORMAT, born = call.nonce(), paused = {}, paused_jobs = {}, throttles = {},
      limits = args.limits,
    }
    state.change()
    if not db.exists(key.counters) then
      counters.create()
    end
  end
  local found = call.state
  local reply = {
    format = found.format, supported = state.FORMAT, born = found.born, limits = found.limits,
    rebuilding = found.rebuild ~= nil, closed = found.closed,
  }
  if found.format < state.FORMAT then
    reply.running, reply.steps = handover.running_steps()
  elseif args.born and args.born ~= found.born and found.format == state.FORMAT then
    damage.report(LOST)
  end
  return reply
end
