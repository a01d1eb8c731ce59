-- One page of the results that a job may read: of the stage before it, or of its own chunks.
--
-- In:  id, of (stage or chunks), from (a place, counted from 1)
-- Out: total, results; or a refusal

local jobs = require('core.jobs')
local key = require('runtime.keys')
local results = require('core.results')
local stages = require('features.chain.stages')

return function(args)
  local job = jobs.get(args.id)
  if not job or job.ended then
    return {refused = 'results_gone', id = args.id}
  end
  local reader, hash, total = job, key.results .. job.id, job.total
  if args.of == 'stage' then
    reader = stages.get(job.stage) or {}
    hash, total = key.inputs .. job.stage, reader.inputs
  end
  if reader.gave_up_results then
    return {refused = args.of .. '_results_not_kept'}
  elseif total and results.are_damaged(reader, hash) then
    return {refused = 'results_damaged'}
  end
  return {total = total or 0, results = results.page(hash, args.from, total or 0)}
end
