-- Pauses or resumes a job, a queue, or with the queue '*' everything. Each pause stands alone.
--
-- In:  paused, and queue or job; is_known, if the caller has that job's code
-- Out: nothing, or a refusal
-- Twice: the same

local call = require('runtime.call')
local db = require('runtime.db')
local definitions = require('core.definitions')
local hooks = require('core.hooks')
local job_pause = require('features.job_pause')
local key = require('runtime.keys')
local state = require('runtime.state')
local wakes = require('core.wakes')

local function is_known(name)
  return call.state.paused_jobs[name] or definitions.latest(name)
    or db.read('SISMEMBER', key.names, name) == 1
end

return function(args)
  if args.job then
    if not (args.is_known or is_known(args.job)) then
      return {refused = 'unknown_job', name = args.job, names = db.read('SMEMBERS', key.names)}
    end
    job_pause.set(args.job, args.paused)
  elseif not args.paused and args.queue ~= '*' and call.state.paused['*'] then
    return {refused = 'all_paused', queue = args.queue}
  else
    state.change().paused[args.queue] = args.paused or nil
    wakes.ask_all()
  end
  hooks.run('paused')
  return {}
end
