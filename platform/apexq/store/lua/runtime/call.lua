-- Facts about the script call that is under way. entry.lua fills them in.

---@class Call
---@field app string
---@field now integer in milliseconds, as are all times and durations in the store
---@field time string[] Redis's own clock, which moves even while the test kit's stands still
---@field bytes integer the size of the request
---@field may_write boolean false in a query
---@field state State
---@field memo table where any module can keep something until the call ends
---@field work_left integer how many more jobs the call may handle as a consequence of its changes
---@field damage? string[] the problems that it has found
local call = {}

call.PAGE = 200 -- the most items that one loop takes from a collection of any size
call.MINUTE, call.HOUR, call.DAY = 60000, 3600000, 86400000

-- Text that differs from call to call.
function call.nonce()
  return call.time[1] .. '.' .. call.time[2]
end

-- By Redis's own clock. Write it with `db.as_text`.
function call.microseconds()
  return call.time[1] * 1e6 + call.time[2]
end

return call
