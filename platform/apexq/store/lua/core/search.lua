-- Finds jobs. It reads the smallest set of indexes that holds all the matches, a page at a time,
-- and checks each job against the whole filter.

local counters = require('core.counters')
local db = require('runtime.db')
local indexes = require('core.indexes')
local jobs = require('core.jobs')
local key = require('runtime.keys')
local leases = require('core.leases')
local steps = require('core.steps')

---@class Filter Each part is optional.
---@field statuses table<string, true> with 'CompletedWithErrors' apart
---@field name string
---@field parent string
---@field trigger string an id
---@field trigger_name string
---@field tag string
---@field tenant string
---@field queue string
---@field error_type string
---@field ended_by integer
---@field no_hooks true leaves out finalizers and error handlers
---@field not_since string leaves out the jobs made since that was the next order
---@field created integer[] the earliest time, and the latest

---@class Range Orders, as text. Both are left out.
---@field above string
---@field below string
---@field oldest_first boolean

local search = {}

local FAMILIES = {
  parent = 'by_parent', trigger_name = 'by_trigger', tenant = 'by_tenant', tag = 'by_tag',
}
local AS_ON_THE_RECORD = {'name', 'parent', 'trigger', 'trigger_name', 'tenant', 'queue'}
local IS_HOOK = {Finalizer = true, ErrorHandler = true}
local MOST_TO_LOOK_AT = 500

local function has_tag(job, wanted)
  for _, tag in ipairs(job.tags or {}) do
    if tag == wanted then
      return true
    end
  end
end

---@param filter Filter
function search.matches(job, filter)
  for _, part in ipairs(AS_ON_THE_RECORD) do
    if filter[part] and filter[part] ~= job[part] then
      return false
    end
  end
  local created, not_since = filter.created, tonumber(filter.not_since)
  return (not filter.statuses or filter.statuses[jobs.status(job)])
    and (job.ended or 0) <= (filter.ended_by or math.huge)
    and not (filter.no_hooks and IS_HOOK[job.type])
    and not (not_since and not_since <= job.order and job.order <= counters.get().order)
    and (not filter.tag or has_tag(job, filter.tag))
    and (not filter.error_type or filter.error_type == indexes.error_type(job))
    and (not created or created[1] <= job.created and job.created <= created[2])
end

-- A *source* is a list of indexes. Its `covers` has the parts of the filter that all its jobs meet.
-- A source by status also has the running jobs that its indexes lack, as `extra`, and those that
-- they have though they are not wanted, as `surplus`.

local function correct_for_running(source, filter, filings)
  local seen = {}
  for _, lease in ipairs(leases.all()) do
    for _, id in ipairs(lease.is_wide and {} or lease.steps) do
      local job = jobs.get(steps.job_id(id))
      if job and not (job.ended or seen[job]) and job.name == (filter.name or job.name) then
        local is_wanted = filter.statuses[jobs.status(job)] or false
        if is_wanted ~= (filings[job.status] or false) then
          table.insert(is_wanted and source.extra or source.surplus, job)
        end
        seen[job] = true
      end
    end
  end
end

local function by_status(filter)
  local source = {covers = {name = true, statuses = true}, extra = {}, surplus = {}}
  local wanted, filings = filter.statuses, {}
  for _, filing in ipairs(jobs.FILINGS) do
    filings[filing] = not wanted or wanted[jobs.status_under(filing)]
  end
  for _, name in ipairs(filter.name and {filter.name} or db.read('SMEMBERS', key.names)) do
    for filing in pairs(filings) do
      source[#source + 1] = jobs.status_index(filing, name)
    end
  end
  local is_alike = not wanted or wanted.Holding == wanted.Queued
    and wanted.Queued == wanted.Preparing and wanted.Preparing == wanted.Processing
  if not is_alike then
    correct_for_running(source, filter, filings)
  end
  return source
end

local function by_failure(filter)
  local statuses = filter.statuses
  local takes_all = not statuses or statuses.Failed and statuses.CompletedWithErrors
  local source = {covers = {name = true, error_type = true, statuses = takes_all}}
  for _, group in ipairs(db.read('ZRANGE', key.failures, 0, -1)) do
    local name, error_type = group:match('^([^:]*):(.*)')
    local is_wanted = error_type == filter.error_type and name == (filter.name or name)
    source[#source + 1] = is_wanted and key.by_failure .. group or nil
  end
  return source
end

local function sources_for(filter)
  local sources = {filter.error_type and by_failure(filter)}
  for part, index in pairs(FAMILIES) do
    sources[#sources + 1] = filter[part] and {key[index] .. filter[part], covers = {[part] = true}}
  end
  local name = filter.trigger and db.text(key.trigger .. filter.trigger, 'name')
  sources[#sources + 1] = name and {key.by_trigger .. name, covers = {}}
  sources[#sources + 1] = by_status(filter)
  return sources
end

local function within(range, found)
  local kept = {}
  for _, job in ipairs(found or {}) do
    local is_within = tonumber(range.above) < job.order and job.order < tonumber(range.below)
    kept[#kept + 1] = is_within and job or nil
  end
  return kept
end

-- The source's indexes that have jobs in the range, with their `size`, and whether all those match.
local function narrowed(source, filter, range)
  local found = {is_exact = true, extra = within(range, source.extra)}
  found.size = #found.extra - #within(range, source.surplus)
  for _, index in ipairs(source) do
    local size = db.read('ZCOUNT', index, '(' .. range.above, '(' .. range.below)
    found[#found + 1], found.size = size > 0 and index or nil, found.size + size
  end
  for part in pairs(filter) do
    found.is_exact = found.is_exact and source.covers[part]
  end
  return found
end

local function smallest_source(filter, range)
  local smallest
  for _, source in ipairs(sources_for(filter)) do
    local found = narrowed(source, filter, range)
    if found.is_exact or found.size == 0 then
      return found
    end
    smallest = smallest and smallest.size <= found.size and smallest or found
  end
  return smallest
end

local function first_of(entries, range, count)
  table.sort(entries, function(one, other)
    if range.oldest_first then
      return one.order < other.order
    end
    return one.order > other.order
  end)
  return {unpack(entries, 1, math.min(#entries, count))}
end

-- Once there are enough entries, the other indexes are asked only for what would displace some.
local function first_entries(source, range, count)
  local entries = first_of(source.extra, range, count)
  local from, to = '(' .. range.below, '(' .. range.above
  if range.oldest_first then
    from, to = to, from
  end
  for _, index in ipairs(source) do
    local found = db.read('ZRANGE', index, from, to, 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES',
      unpack(range.oldest_first and {} or {'REV'}))
    local must_merge = entries[1] and found[1]
    for i = 1, #found, 2 do
      entries[#entries + 1] = {id = found[i], order = tonumber(found[i + 1])}
    end
    entries = must_merge and first_of(entries, range, count) or entries
    to = entries[count] and entries[count].order or to
  end
  return entries
end

local function walk(source, filter, range, wanted, take)
  local count = source.is_exact and wanted or MOST_TO_LOOK_AT
  for i, entry in ipairs(source.size > 0 and first_entries(source, range, count) or {}) do
    local job = jobs.get(entry.id)
    local is_match = job and job.order == entry.order and search.matches(job, filter)
    wanted = wanted - (is_match and 1 or 0)
    if is_match and take(job, db.as_text(entry.order)) or wanted == 0 or i == count then
      return db.as_text(entry.order)
    end
  end
end

-- Hands the next few matches to `take(job, order)`, which returns true to stop early. If there may
-- be more, this returns the order from which to go on. It can do so even though it found none.
---@param range Range
function search.page(filter, range, wanted, take)
  return walk(smallest_source(filter, range), filter, range, wanted, take)
end

-- The number of matches in the whole range or, if it also returns an order, down to that one.
function search.count(filter, range)
  local source, count = smallest_source(filter, range), 0
  if source.is_exact then
    return source.size
  end
  local rest = walk(source, filter, range, math.huge, function() count = count + 1 end)
  return count, rest
end

return search
