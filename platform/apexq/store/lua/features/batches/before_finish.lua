-- A batch's `finish` runs again after a retry has run its failed chunks. It must then start from
-- the counts and the fields that the chunks left, so those are kept while any chunk has failed.

local db = require('runtime.db')
local effects = require('core.effects')
local hooks = require('core.hooks')
local key = require('runtime.keys')
local payloads = require('core.payloads')

key.define_records({'chunk_counts:'}) -- <job id> hash: its counts before finish

---@class Job
---@field has_kept_totals? true
---@field chunk_fields? string|true its fields before finish; see payloads.lua

local before_finish = {}

function before_finish.keep(job)
  if not job.has_kept_totals then
    job.has_kept_totals = true
    payloads.set(job, 'chunk_fields', payloads.get(job, 'fields'))
    db.write('COPY', key.counts .. job.id, key.chunk_counts .. job.id, 'REPLACE')
  end
end

-- Undoes what `finish` has committed to the job.
function before_finish.restore(job)
  effects.set_checkpoint(job, {kind = 'finish'}, nil)
  if job.has_kept_totals then
    job.has_kept_totals = nil
    payloads.set(job, 'fields', payloads.get(job, 'chunk_fields'))
    payloads.set(job, 'chunk_fields', nil)
    db.delete(key.counts .. job.id)
    if db.exists(key.chunk_counts .. job.id) then
      db.write('RENAME', key.chunk_counts .. job.id, key.counts .. job.id)
    end
  end
end

hooks.on('deleted', function(job)
  if job.has_kept_totals or job.damaged then
    db.delete(key.chunk_counts .. job.id)
  end
end)

return before_finish
