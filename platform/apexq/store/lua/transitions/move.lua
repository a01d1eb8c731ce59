-- Moves a batch within the flex queue.
--
-- In:  id, to (front, end, before or after), and for the last two: other
-- Out: nothing, or a refusal
-- Twice: the same place

for _, id in ipairs({args.id, args.other}) do
  if not call('LPOS', key.flex, id) then
    return {refused = 'not_in_flex_queue', id = id}
  end
end
if args.id ~= args.other then
  call('LREM', key.flex, 1, args.id)
  if args.other then
    call('LINSERT', key.flex, args.to, args.other, args.id)
  else
    call(args.to == 'front' and 'LPUSH' or 'RPUSH', key.flex, args.id)
  end
end
return {}
