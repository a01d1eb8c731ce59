-- A run that a backup shows as open may have gone on after the backup was made. So a restore aborts
-- its jobs, and an operator retries those that are still needed. firing.lua skips the fire times
-- that have passed since.

local call = require('runtime.call')
local db = require('runtime.db')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local lifecycle = require('core.lifecycle')
local rebuild = require('core.rebuild')

local NOTE = 'It was open in the backup that was restored, and may have run since.'

local abort_later = rebuild.settle_with('restored', function(id)
  local job = jobs.get(id)
  if job and not job.ended then
    lifecycle.conclude(job, 'Aborted', NOTE)
  end
end)

hooks.on('reindex', function(job)
  local progress = call.state.rebuild
  if progress.is_restore and (job.run or job.requested_of) and not job.ended then
    abort_later(job.id, -job.order) -- the newest first, so that none lets a later one begin
  end
end)

rebuild.index_with('unsent', function()
  if call.state.rebuild.is_restore then
    db.delete(key.unsent)
  end
end)
