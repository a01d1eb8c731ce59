-- Admits the steps whose wait is over: those held for quota or a slot first, then delayed ones.
--
-- In:  everything, from the test kit: delayed steps too that are not due yet
-- Out: more
-- Twice: finds nothing, or the next page

if quota.release() then
  return {more = true}
end
flex.advance()

local due = shared.page_up_to(key.delayed, args.everything and '+inf' or now)
for _, id in ipairs(due) do
  local job, step = steps.get(id)
  steps.withdraw(job, step)
  steps.admit(job, step)
end
return {more = #due == PAGE}
