-- Whether a dashboard is listening to Celery's events. Workers send those of steps only if one is,
-- since they cost time. A worker asks as it starts, so that its first steps are not missed.

local key = require('runtime.keys')
local processes = require('core.processes')

key.define_records({'monitors'}) -- hash: 'dashboard' -> Process; all dashboards share that entry

local monitor = {}

function monitor.report(silence)
  processes.report(key.monitors, 'dashboard', {silence = silence})
end

function monitor.is_listening()
  return next(processes.live(key.monitors)) ~= nil
end

return monitor
