-- One page of the flex queue, from the front.
--
-- In:  offset
-- Out: jobs

local page = {}
for i, id in ipairs(call('LRANGE', key.flex, args.offset, args.offset + 49)) do
  page[i] = jobs.view(jobs.peek(id))
end
return {jobs = page}
