-- The users' JSON that a job carries: its `args`, `fields` and `result`. A short text stays in the
-- job's record, which saves a key. A long one is kept beside it, or every change of state would
-- copy it. The record then has `true` in its place.
--
-- The JSON stays inside strings, because cjson would round its numbers and turn [] into {}.

local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'payloads:'}) -- <job id> hash: name -> text

local payloads = {}

payloads.LONGEST_INLINE = 512

function payloads.get(job, name)
  if job[name] == true then
    return db.text(key.payloads .. job.id, name)
  end
  return job[name]
end

function payloads.set(job, name, text)
  local is_long = text and #text > payloads.LONGEST_INLINE
  if is_long or job[name] == true then
    db.put(is_long and text or nil, key.payloads .. job.id, name)
  end
  job[name] = is_long or text
end

-- The fields that the job's next step is to see: as submitted, or as a stateful batch left them.
function payloads.fields(job)
  return payloads.get(job, job.fields and 'fields' or 'args')
end

return payloads
