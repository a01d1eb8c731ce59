-- A running step sends its progress, and the latest lines of its log.
--
-- In:  token, step, attempt, notes (see features/notes.lua)
-- Twice: lines are numbered

local leases = require('core.leases')
local notes = require('features.notes')

return function(args)
  local job, step = leases.running_step(args.token, args.step, args.attempt)
  if job then
    notes.keep(job, step, args.notes)
  end
  return {}
end
