-- The call of a script that is under way. entry.lua fills it in.

---@class Call
---@field app string
---@field now integer in milliseconds
---@field minute integer since the epoch
---@field nonce string differs from call to call, also under the test kit's still clock
---@field bytes integer the size of the request
---@field may_write boolean
---@field state State read-only; see state.lua
---@field definitions? Definitions those of the worker on whose behalf it acts
---@field to_wake table<string, true> queues that may have work for an idle worker
---@field changed_flex_groups table<string, true>
---@field jobs_told integer how many waiting jobs it has told of a signal, or of a deletion
---@field queues_read? table<string, true>
---@field has_woken_beat? true
---@field wants_memory? boolean it could not ask how full Redis is
---@field damage? string[] what it set aside
local call = ...

call.PAGE = 200 -- the most items that one loop takes from a collection of any size
call.MINUTE, call.HOUR, call.DAY = 60000, 3600000, 86400000
