-- The audit trail. An entry is written by the same script as the change that it describes.
--
-- Changes to single jobs are kept apart from the rest. A program may abort thousands of jobs, and
-- that must not push out who paused a schedule.

local call = require('runtime.call')
local db = require('runtime.db')
local key = require('runtime.keys')

key.define_records({'audit:'}) -- 'jobs' or 'others' zset: an entry as a JSON list, by its order

---@class AuditEntry See store/audit.py.
---@field id string
---@field action string
---@field kind string
---@field target string
---@field detail string
---@field who string
---@field source string

local audit = {}

local ENTRIES_KEPT = 1000

-- Divided by 1,000, an entry's order is its time.
local function next_order()
  local first, taken = call.now * 1000, 0
  for _, part in ipairs({'jobs', 'others'}) do
    taken = taken + db.read('ZCOUNT', key.audit .. part, db.as_text(first), db.as_text(first + 999))
  end
  return db.as_text(first + math.min(taken, 999))
end

-- An entry that comes twice is kept once.
---@param entry AuditEntry
function audit.record(entry)
  local trail = key.audit .. (entry.kind == 'job' and 'jobs' or 'others')
  local text = cjson.encode({
    entry.id, entry.action, entry.kind, entry.target, entry.detail, entry.who, entry.source,
  })
  db.write('ZADD', trail, 'NX', next_order(), text)
  db.write('ZREMRANGEBYRANK', trail, 0, -ENTRIES_KEPT - 1)
end

return audit
