-- The calls that a transaction or a step is made of. The core has `enqueue` and `abort`, and a
-- feature may define more.
--
-- Checking a call changes nothing in the store. It notes in `seen` what the call would change, so
-- that later calls of the same transaction are checked against that. The core's entry is
-- 'id:<id>', for each id that the transaction creates. Python only passes `seen` along.
--
-- If something that exists will stand for a call, the check sets the call's `answer` to its id.

local audit = require('core.audit')
local call = require('runtime.call')
local hooks = require('core.hooks')
local jobs = require('core.jobs')
local lifecycle = require('core.lifecycle')
local steps = require('core.steps')

---@class EnqueueRequest Features read more fields of it. Outbox rows are stored in this form.
---@field id string
---@field job table the job's name, type, queue and options
---@field args string
---@field delay? integer
---@field at? integer
---@field headers? string
---@field max_depth? integer
---@field parent? string if the call was made in a step, but is sent or checked apart from it
---@field failure? table why it cannot run, for a caller that cannot be refused
---@field awaits? boolean it waits for other jobs first

---@class CallKind
---@field check fun(request, seen): table? a refusal
---@field apply fun(request, parent?: Job)
---@field adds_work? fun(request): boolean false if a full Redis is to take it
---@field conflict? fun(request, refusal, parent?: Job, step?: Step) see `calls.apply_accepted`

local calls = {}

local kinds = {}

---@param kind CallKind
function calls.define(op, kind)
  kinds[op] = kind
end

-- When the job of an enqueue call may first start.
function calls.due(request)
  local after_delay = call.now + (request.delay or 0)
  return request.at and math.max(request.at, after_delay) or after_delay
end

-- Who holds something, such as a name: `stored`, unless this transaction has changed that.
function calls.holder(seen, subject, stored)
  if seen[subject] == nil then
    return stored
  end
  return seen[subject]
end

local enqueue, abort = {}, {}

function enqueue.check(request, seen)
  local own = 'id:' .. request.id
  if seen[own] or jobs.get(request.id) then
    request.is_repeat = true
    return nil
  end
  seen[own] = true
  return hooks.ask('check_enqueue', request, seen)
end

function enqueue.apply(request, parent)
  if request.failure then
    request.is_refused = true
    lifecycle.fail(lifecycle.create(request, parent), 'execute', request.failure)
  elseif not (request.unique and hooks.ask('absorbs', request, parent)) then
    steps.admit(lifecycle.create(request, parent))
  end
end

function enqueue.conflict(request, refusal, parent)
  request.is_refused = true
  lifecycle.conclude(lifecycle.create(request, parent), 'Aborted', refusal.note)
end

function abort.check(request, seen)
  local job = jobs.get(request.id)
  local answer = hooks.ask('check_abort', request, seen, job)
  if type(answer) == 'table' then
    return answer
  elseif not (answer or job or seen['id:' .. request.id]) then
    return {refused = 'unknown', id = request.id}
  end
end

function abort.adds_work()
  return false
end

function abort.apply(request)
  local job = jobs.get(request.id)
  if not hooks.ask('abort', request, job) and job and not job.ended then
    lifecycle.conclude(job, 'Aborted', request.reason)
    if request.audit then
      audit.record(request.audit)
    end
  end
end

calls.define('enqueue', enqueue)
calls.define('abort', abort)

function calls.check(request, seen)
  return kinds[request.op].check(request, seen)
end

-- A call that has not been checked is not yet known to be a repeat.
function calls.adds_work(request)
  local adds_work = kinds[request.op].adds_work
  return not (request.is_repeat or request.answer) and (not adds_work or adds_work(request))
end

function calls.apply(request, parent)
  if not request.is_repeat then
    kinds[request.op].apply(request, parent)
  end
end

-- For calls that were accepted earlier, in a step or in a database's transaction. No limit refuses
-- them now. If a conflict has arisen since, the kind of call records that in its own way.
function calls.apply_accepted(requests, steps_job, step)
  for _, request in ipairs(requests) do
    local kind, parent = kinds[request.op], steps_job or request.parent and jobs.get(request.parent)
    local refusal = kind.check(request, {})
    if refusal and kind.conflict then
      kind.conflict(request, refusal, parent, step)
    else
      calls.apply(request, parent)
    end
  end
end

-- Completes a producer's calls. Long arguments come as attachments, and an enqueue leaves out its
-- `job` if the call before it has the same.
function calls.unpack(requests, attachments)
  for i = 1, #requests do
    local request = requests[i]
    request.args = attachments and attachments[request.args] or request.args
    if not request.job and request.op == 'enqueue' then
      request.job = requests[i - 1].job
    end
  end
end

return calls
