-- One page of a job's errors, oldest first.
--
-- In:  id, offset
-- Out: errors (JSON each), or a refusal

local db = require('runtime.db')
local jobs = require('core.jobs')
local key = require('runtime.keys')

return function(args)
  if not jobs.get(args.id) then
    return {refused = 'unknown', id = args.id}
  end
  return {errors = db.read('ZRANGE', key.errors .. args.id, args.offset, args.offset + 19)}
end
