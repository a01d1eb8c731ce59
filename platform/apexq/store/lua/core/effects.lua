-- What a step leaves in its job for later steps: its counts, and its checkpoint.
--
-- A checkpoint is text that only the worker reads. It outlasts a step that fails or is aborted, so
-- that a retry can go on from it, and it is deleted when the step succeeds.

local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'counts:'}) -- <job id> hash: name -> what ctx.count has added up

---@class Job
---@field has_counts? true
---@field has_checkpoints? true

local effects = {}

---@param amounts table<string, string> as text, since they may not fit a Lua number
function effects.add_counts(job, amounts)
  for name, amount in pairs(amounts) do
    db.write('HINCRBY', key.counts .. job.id, name, amount)
    job.has_counts = true
  end
end

-- Some totals by name and, if there are more, the cursor for the next page. The first page takes no
-- cursor. It is short, and nearly always has them all.
function effects.page_of_counts(job_id, cursor)
  return db.scan('HSCAN', key.counts .. job_id, cursor, cursor and '2000' or '100')
end

local function field_of(step)
  return 'checkpoint:' .. (step.chunk or step.kind)
end

function effects.checkpoint(job, step)
  return job.has_checkpoints and db.text(key.payloads .. job.id, field_of(step))
end

---@param text? string nil deletes it
function effects.set_checkpoint(job, step, text)
  if text or job.has_checkpoints then
    job.has_checkpoints = true
    db.put(text, key.payloads .. job.id, field_of(step))
  end
end

return effects
