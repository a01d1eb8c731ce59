-- A wait is something that a step must pass before it can run, such as a delay. A feature defines
-- one, and the step's `state` is the wait's name for as long as the wait holds it.
--
-- A step is asked about at each wait when it is admitted, and again when a worker claims it. To let
-- a held step go on, the feature admits it again with `steps.admit`.

---@class WaitKind
---@field holds fun(job: Job, step: Step): any true if the step must wait here
---@field only_with? string a field of the job; a job without it is never held here
---@field enter? fun(job: Job, step: Step) adds the step to the wait's indexes, also in a rebuild
---@field leave? fun(job: Job, step: Step) takes it out of them
---@field explain? fun(job: Job, wait: Wait) adds details to the `wait` of the job's record
---@field is_queued? true the job does not read as Holding meanwhile
---@field needs_beat? true only a beat ends this wait
---@field is_before_turn? true the time spent here does not count towards the job's `expires`

local waits = {in_order = {}, named = {}}

---@param wait WaitKind
function waits.define(name, wait)
  wait.name, wait.only_with, waits.named[name] = name, wait.only_with or 'id', wait
  table.insert(waits.in_order, wait)
end

-- The name of the first wait that holds a step, if any does.
function waits.holding(job, step)
  local list = waits.in_order
  for i = 1, #list do
    local wait = list[i]
    if job[wait.only_with] and wait.holds(job, step) then
      return wait.name
    end
  end
end

return waits
