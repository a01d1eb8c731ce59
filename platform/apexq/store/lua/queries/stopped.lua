-- Which of some attempts are no longer running.
--
-- In:  attempts: for each of a page of names, its job, label (a chunk's number, or else the step's
--      kind), generation and attempt
-- Out: names

local jobs = require('core.jobs')
local steps = require('core.steps')

local function is_running(asked)
  local job = jobs.get(asked.job)
  local is_chunk = tonumber(asked.label)
  local step = job and (is_chunk and steps.chunk(job, asked.label) or job.step)
  return step and step.state == 'running' and (step.chunk or step.kind) == (is_chunk or asked.label)
    and step.attempt == asked.attempt and (job.generation or 0) == asked.generation
end

return function(args)
  local names = {}
  for name, asked in pairs(args.attempts) do
    names[#names + 1] = not is_running(asked) and name or nil
  end
  return {names = names}
end
