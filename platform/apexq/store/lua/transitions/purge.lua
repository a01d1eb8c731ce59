-- Deletes one page of the jobs that ended before a time.
--
-- In:  before
-- Out: purged (how many)
-- Twice: finds nothing, or the next page

for _, sort in ipairs({'ok', 'not-ok'}) do
  local ids = shared.page_up_to(key.ended .. sort, args.before - 1)
  for _, id in ipairs(ids) do
    jobs.delete(id)
  end
  if #ids > 0 then
    return {purged = #ids}
  end
end
return {purged = 0}
