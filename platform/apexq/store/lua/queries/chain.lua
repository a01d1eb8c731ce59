-- The stages of a job's chain that are nearest to its own.
--
-- In:  id
-- Out: stages, in order; has_earlier and has_later, if the chain goes on beyond them

local jobs = require('core.jobs')
local stages = require('features.chain.stages')

local REACH, SAMPLE = 5, 3
local NAMES = stages.NAMES

-- Its sample has first the jobs that need attention.
local function view(id, own_id)
  local counts, sample = {}, {}
  for _, standing in ipairs({
    stages.NOT_OK, stages.STARTED, stages.WAITING, stages.SKIPPED, stages.OK,
  }) do
    counts[NAMES[standing]] = stages.count(id, standing)
    for _, member in ipairs(stages.members(id, standing, SAMPLE - #sample)) do
      local job = jobs.get(member)
      sample[#sample + 1] = job and {id = member, name = job.name, is = NAMES[standing]}
    end
  end
  return {id = id, counts = counts, sample = sample, is_own = id == own_id}
end

return function(args)
  local own_id = (jobs.get(args.id) or {}).stage
  local id, stage, found, before = own_id, stages.get(own_id), {}, 0
  while stage and before < REACH and stages.get(stage.previous) do
    id, stage, before = stage.previous, stages.get(stage.previous), before + 1
  end
  local has_earlier = stage and stage.previous ~= nil
  while stage and #found <= before + REACH do
    table.insert(found, view(id, own_id))
    id, stage = stage.next, stages.get(stage.next)
  end
  return {stages = found, has_earlier = has_earlier or false, has_later = id ~= nil}
end
