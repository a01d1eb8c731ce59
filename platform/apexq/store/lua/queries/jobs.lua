-- One page of jobs, newest first. It may be short, or empty, and still have a successor.
--
-- In:  standings, and perhaps name, parent, trigger; from and below (orders); count;
--      before (a job's id) to start after that job
-- Out: jobs, and below for the next page if there is one

local MAX_BYTES = 2 ^ 21

if args.before then
  local job = jobs.peek(args.before)
  if not job then
    return {refused = 'unknown', id = args.before}
  end
  args.below = job.order
end

local indexes, size = {}, 0
for _, name in ipairs(args.name and {args.name} or call('SMEMBERS', key.names)) do
  for standing in pairs(args.standings) do
    local index = key.by_status .. standing .. ':' .. name
    local jobs_in_it = call('ZCARD', index)
    if jobs_in_it > 0 then
      indexes[#indexes + 1], size = index, size + jobs_in_it
    end
  end
end
-- Either set of indexes holds all the matches, so read the smaller.
local family = args.parent and key.by_parent .. args.parent
  or args.trigger and key.by_trigger .. args.trigger
if family and call('ZCARD', family) < size then
  indexes = {family}
end

local function matches(job)
  return args.standings[jobs.standing(job)] and job.name == (args.name or job.name)
    and job.parent == (args.parent or job.parent) and job.trigger == (args.trigger or job.trigger)
end

-- Once there is a full page, the other indexes are asked only for what would displace part of it.
local newest, from = {}, args.from
for _, index in ipairs(indexes) do
  local found = call(
    'ZRANGE', index, '(' .. args.below, from, 'BYSCORE', 'REV', 'LIMIT', 0, args.count, 'WITHSCORES'
  )
  for i = 1, #found, 2 do
    table.insert(newest, {id = found[i], order = tonumber(found[i + 1])})
  end
  if #found > 0 then
    table.sort(newest, function(a, b) return a.order > b.order end)
    newest = {unpack(newest, 1, math.min(#newest, args.count))}
    from = #newest == args.count and newest[args.count].order or from
  end
end

local page, bytes = {}, 0
for i, entry in ipairs(newest) do
  local job = jobs.peek(entry.id)
  if matches(job) then
    table.insert(page, jobs.view(job))
    bytes = bytes + #job.args + #(job.result or '')
  end
  if i == args.count or bytes > MAX_BYTES then
    return {jobs = page, below = job.order}
  end
end
return {jobs = page}
