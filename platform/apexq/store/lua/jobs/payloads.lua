-- A job's args, fields and result. Short ones stay in its record, which saves a key. Long ones are
-- kept beside it, or each change of state would copy them.

local payloads = ...
local db = require('runtime.db')
local key = require('runtime.keys')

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
    db.set_text(key.payloads .. job.id, name, is_long and text or nil)
  end
  job[name] = is_long or text
end

-- Its fields as its next step is to see them: as submitted, or as a stateful batch left them.
function payloads.fields(job)
  return payloads.get(job, job.fields and 'fields' or 'args')
end
