-- Out: is_listened_to, if a dashboard is listening to Celery's events

local monitor = require('features.monitor')

return function()
  return {is_listened_to = monitor.is_listening()}
end
