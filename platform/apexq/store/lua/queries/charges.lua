-- The quota charged in one hour.
--
-- In:  hour (its first instant)
-- Out: by_job

local by_job = {}
for bucket = args.hour / MINUTE, args.hour / MINUTE + 59 do
  local charged = call('HGETALL', key.quota .. bucket)
  for i = 1, #charged, 2 do
    by_job[charged[i]] = (by_job[charged[i]] or 0) + charged[i + 1]
  end
end
return {by_job = by_job}
