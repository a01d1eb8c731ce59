-- One page of the live triggers by name, or of the ended ones, newest first.
--
-- In:  start (a name), or for ended ones: offset
-- Out: triggers

local page = {}
if args.offset then
  local ids = call('ZRANGE', key.ended .. 'triggers', args.offset, args.offset + 49, 'REV')
  for i, id in ipairs(ids) do
    page[i] = triggers.view(triggers.get(id))
  end
else
  local names = call('ZRANGE', key.live, '[' .. args.start, '+', 'BYLEX', 'LIMIT', 0, 50)
  for i, name in ipairs(names) do
    page[i] = triggers.view(triggers.named(name))
  end
end
return {triggers = page}
