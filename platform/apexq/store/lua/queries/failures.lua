-- The ways in which jobs have failed most recently.
--
-- Out: total, groups: each with its job's name, error type, size, time, and its newest job's note

local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')

return function()
  local groups, latest = {}, db.read('ZRANGE', key.failures, 0, 49, 'REV', 'WITHSCORES')
  for group, at in pairs(db.as_table(latest)) do
    local index, name, error_type = key.by_failure .. group, group:match('^([^:]*):(.*)')
    local newest = jobs.get(db.read('ZRANGE', index, -1, -1)[1] or '') or {}
    table.insert(groups, {
      name = name, error_type = error_type, count = db.read('ZCARD', index), at = tonumber(at),
      example = (newest.note or ''):sub(#error_type + 3),
    })
  end
  return {total = db.read('ZCARD', key.failures), groups = groups}
end
