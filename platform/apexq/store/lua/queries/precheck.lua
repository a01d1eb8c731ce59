-- Would this call be accepted, after the earlier ones of its step or transaction?
--
-- In:  call, seen (see calls.lua)
-- Out: a refusal; or seen with this call's changes, its answer if it has one, and made_at

local call = require('runtime.call')
local calls = require('core.calls')
local db = require('runtime.db')

return function(args)
  return calls.check(args.call, args.seen)
    or {seen = args.seen, answer = args.call.answer, made_at = db.as_text(call.microseconds())}
end
