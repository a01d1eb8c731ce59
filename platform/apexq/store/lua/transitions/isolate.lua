-- A turn says that its step is all that its worker runs, or that it no longer is.
--
-- In:  token, is_alone
-- Twice: the same

local leases = require('core.leases')

return function(args)
  local lease = leases.get(args.token)
  if lease then
    lease.is_alone = args.is_alone or nil
  end
  return {}
end
