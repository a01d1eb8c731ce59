-- How features plug into the core. A feature calls `hooks.on(name, function)` as it is loaded, and
-- the core calls those functions in the order of pipeline.lua.
--
-- For most hooks every function runs. For one that is marked "asks", the first answer wins.

local NAMES = {
  -- A job's life.
  'created', -- (job, request, parent) its first step is open, and not yet admitted
  'ended', -- (job) it has its final status, though a step may still be running
  'closed', -- (job) it has ended, and no step is running any more
  'reopened', -- (job) it is retried, or put back into its chain
  'deleted', -- (job)
  'errored', -- (job, failure) a final error was recorded
  'alarm', -- (failure) error handlers are to hear of something that is no job's own error

  -- A step's life.
  'moved', -- (job, step, from, to) its state has changed
  'claiming', -- (job, step) a worker is about to get it; a feature may end the job instead
  'started', -- (job, step, lease, line)
  'describe', -- (job, step, claim) adds what the worker needs to know
  'released', -- (lease, step id) a step has left this lease, for whatever reason
  'holds_outcome', -- (step, job, outcome) asks: true if the feature will record an outcome later
  'noted', -- (job, step, notes) its outcome has come with log lines or progress
  'stopped', -- (job, step, outcome) it has stopped without success; the outcome is not yet applied
  'retrying', -- (job, step, failure) it has failed, and has a retry left
  'succeeded', -- (job, step, outcome)
  'checkpointed', -- (job, step, effects)
  'storing', -- (job, step, effects) a success or a checkpoint is about to store calls or a result
  'goes_on', -- (job, step, failure?) asks: true if the job has more steps after this one has ended
  'abandoned', -- (job, step) it was closed without an outcome, since its job has ended

  -- Lines and their gates.
  'holds_tier', -- (tier) asks: a Wait, if all ready steps of this tier are to read as Holding
  'still_needed', -- (enough) asks: how many executions the work that is under way still needs
  'unopened', -- (add) calls add(job, steps) for the steps that a job has yet to open
  'parked', -- (line, closed)
  'emptied', -- (line) it has lost its last step
  'paused', -- () a queue, a job or a tenant was paused or resumed, or a plan was changed
  'is_stopped', -- (line) asks: true if it will start nothing for a while, whatever else is free
  'plan_changed', -- (tenant, old, new)
  'plan_indexed', -- (tenant, plan) adds a plan that is new or changed to the feature's indexes

  -- Requests.
  'check_enqueue', -- (request, seen) asks: a refusal
  'absorbs', -- (request, parent) asks: true if a job that exists takes the place of a new one
  'replaced', -- (job, request, due) it has taken that request's fields and delay
  'check_abort', -- (request, seen, job?) asks: a refusal, or true if the feature knows the id
  'abort', -- (request, job?) asks: true if the feature has dealt with it
  'check_submit', -- (requests) asks: a refusal of a producer's jobs that are due now
  'check_checkpoint', -- (job, effects) asks: a refusal
  'check_retry', -- (job) asks: a refusal
  'retried', -- (job, had_completed) asks: true if the feature has opened the job's next step
  'view', -- (job, view) adds what a user is to see
  'health', -- (health) adds what an operator is to see
  'redefined', -- (name, old, new) another set of definitions now defines the name

  -- Upkeep. A function that does one page of work returns true if there may be more.
  'tick', -- () asks, about once a second: moves on what waits for no fixed time
  'trim', -- (retention) asks: deletes what is no longer needed
  'minute', -- () a new minute has begun
  'clock_set_back', -- () it has just been noticed
  'rewind', -- (lease) asks: brings back the times that a clock which was ahead has left
  'reindex', -- (job) adds the job to the feature's indexes, during a rebuild
  'reindex_lease', -- (lease) the same for a lease
  'recall', -- (job) fills in what the feature's indexes know of a job whose record is lost
}

local hooks = {}

-- For each hook, its functions in order. Before each function is the field that it needs, or false.
local lists = {}
for _, name in ipairs(NAMES) do
  lists[name] = {}
end

local function add(field, name, work)
  local list = lists[name] or error('there is no hook named ' .. name, 3)
  list[#list + 1], list[#list + 2] = field, work
end

function hooks.on(name, work)
  add(false, name, work)
end

-- Like `on`, but only for the jobs that have this field, so that other jobs do not pay for the
-- call. It applies to the hook's first argument, which may also be a lease or a request.
function hooks.on_with(field, name, work)
  add(field, name, work)
end

function hooks.run(name, subject, b, c, d)
  local list = lists[name]
  for i = 1, #list, 2 do
    local field = list[i]
    if not field or subject[field] then
      list[i + 1](subject, b, c, d)
    end
  end
end

function hooks.ask(name, subject, b, c)
  local list = lists[name]
  for i = 1, #list, 2 do
    local field = list[i]
    local answer = (not field or subject[field]) and list[i + 1](subject, b, c)
    if answer then
      return answer
    end
  end
end

return hooks
