-- A wait is something that a step must pass before it can run, such as a delay. A feature defines
-- one, and the step's `state` is the wait's name for as long as the wait holds it.
--
-- A step is asked about at each wait when it is admitted, and again when a worker claims it. To let
-- a held step go on, the feature admits it again with `steps.admit`. For a wait that ends at a
-- known time, use timed_waits.lua.

---@class WaitKind
---@field holds fun(job: Job, step: Step): any true if the step must wait here
---@field only_with? string a field of the job; a job without it is never held here
---@field enter? fun(job: Job, step: Step) adds the step to the wait's indexes and sets its
---timer. It runs again in a rebuild, and when the step is admitted but is still held here.
---@field leave? fun(job: Job, step: Step) takes it out of them
---@field explain? fun(job: Job, wait: Wait) adds details to the `wait` of the job's record
---@field is_queued? true the job does not read as Holding meanwhile
---@field needs_beat? true only a beat ends this wait
---@field defers_lifetime? true the `expires` of a job's definition or trigger counts only from
---the end of this wait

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
