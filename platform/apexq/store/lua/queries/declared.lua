-- Out: names, of the live declared triggers

local db = require('runtime.db')
local key = require('runtime.keys')

return function()
  return {names = db.read('SMEMBERS', key.declared)}
end
