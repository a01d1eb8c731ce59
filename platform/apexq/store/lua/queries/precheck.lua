-- Would this call be accepted, after the earlier ones of its step or transaction?
--
-- In:  call, seen (see calls.lua)
-- Out: a refusal; or seen with this call's changes, and its answer if it has one

local calls = require('core.calls')

return function(args)
  return calls.check(args.call, args.seen) or {seen = args.seen, answer = args.call.answer}
end
