-- One page of a job's errors, oldest first.
--
-- In:  id, offset
-- Out: errors (JSON each), or a refusal

if not jobs.peek(args.id) then
  return {refused = 'unknown', id = args.id}
end
return {errors = call('LRANGE', key.errors .. args.id, args.offset, args.offset + 19)}
