-- In:  id
-- Out: job, or a refusal

local job = jobs.peek(args.id)
return job and {job = jobs.view(job)} or {refused = 'unknown', id = args.id}
