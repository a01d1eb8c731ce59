-- Out: total, and the latest reports of damage, each as JSON followed by its time

local db = require('runtime.db')
local key = require('runtime.keys')

return function()
  return {
    total = db.read('ZCARD', key.damage),
    reports = db.read('ZRANGE', key.damage, 0, 19, 'REV', 'WITHSCORES'),
  }
end
