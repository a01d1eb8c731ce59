-- An operator has seen the reports of damage. Forgets one page of them, with what they kept.
--
-- Out: more
-- Twice: finds nothing, or the next page

local damage = require('runtime.damage')

return function()
  return {more = damage.forget('+inf')}
end
