-- Out: names, of all the jobs in the store

local db = require('runtime.db')
local key = require('runtime.keys')

return function()
  return {names = db.read('SMEMBERS', key.names)}
end
