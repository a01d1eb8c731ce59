-- The pause of one job name, which is a gate.

local call = require('runtime.call')
local gates = require('core.gates')
local hooks = require('core.hooks')
local state = require('runtime.state')

local job_pause = {}

local function gate_of(name)
  return 'pause:' .. name
end

function job_pause.set(name, is_paused)
  state.change().paused_jobs[name] = is_paused or nil
  if not is_paused then
    gates.open(gate_of(name))
  end
end

gates.define({
  closed = function(line)
    if call.state.paused_jobs[line.name] then
      return {gate = gate_of(line.name), opens_at = math.huge, wait = {reason = 'job_pause'}}
    end
  end,
  add_room = function(line, room)
    if call.state.paused_jobs[line.name] then
      room[gate_of(line.name)] = 0
    end
  end,
})

hooks.on('is_stopped', function(line)
  return call.state.paused_jobs[line.name]
end)

return job_pause
