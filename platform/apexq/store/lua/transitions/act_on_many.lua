-- Retries or aborts the jobs that a search has found, if they still match; for a few milliseconds.
--
-- In:  action (retry or abort), ids, filter, request, failures (as for retry.lua)
-- Out: seen (how many of the ids it got to), done (how many it acted on), and any refusal as `why`
-- Twice: a job that has this request counts as done

local deferred = require('runtime.deferred')
local jobs = require('core.jobs')
local lifecycle = require('core.lifecycle')
local retries = require('core.retries')
local search = require('core.search')

local MOST_MICROSECONDS = 8000

local actions = {retry = retries.request}

function actions.abort(job, request)
  if not job.ended then
    job.last_request = request
    lifecycle.conclude(job, 'Aborted')
  end
end

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

return function(args)
  local reply, began = {done = 0}, microseconds()
  for seen, id in ipairs(args.ids) do
    local job = jobs.get(id)
    if job and job.last_request ~= args.request and search.matches(job, args.filter) then
      reply.why = actions[args.action](job, args.request, args.failures) or reply.why
    end
    reply.seen = seen
    reply.done = reply.done + (job and job.last_request == args.request and 1 or 0)
    deferred.run()
    if math.abs(microseconds() - began) > MOST_MICROSECONDS then
      break
    end
  end
  reply.had_no_effect = reply.done == 0 or nil
  return reply
end
