-- Out: now, and the limits that hold for the whole app

local call = require('runtime.call')

return function()
  return {now = call.now, limits = call.state.limits}
end
