-- Celery messages, and finding the ones that were lost.
--
-- A queue's list is popped from the right, in the order of its messages' sequence numbers. So a
-- queued step whose number is below that of the rightmost message has left the list. The mark
-- remembers that number; steps still below it a while later were never claimed.

-- Ids and names are restricted to characters that need no escaping in JSON.
local ENVELOPE = '{"body":"[[\\"%s\\",\\"%s\\",\\"%s\\",%s],{},{}]",'
  .. '"content-type":"application/json","content-encoding":"utf-8",'
  .. '"headers":{"lang":"py","task":"apexq.step","id":"%s","shadow":"%s","argsrepr":"%s %s"},'
  .. '"properties":{"delivery_tag":"%s","delivery_info":{"exchange":"","routing_key":"%s"}}}'

local function celery_name(queue)
  return app .. '.' .. queue
end

local function list(queue)
  return state.list_prefix .. celery_name(queue)
end

local function message(job, step, tag)
  local task_id = job.id .. '.' .. tag
  return ENVELOPE:format(
    job.name, job.id, step.name, step.sequence,
    task_id, job.name, job.id, step.name,
    task_id, celery_name(job.queue)
  )
end

local function set_mark(queue, below, at)
  call('HSET', key.queues, queue, encode({below = below, at = at}))
end

local function get_mark(queue)
  return decode(call('HGET', key.queues, queue))
end

function queues.push(job, step)
  if not memo.queues[job.queue] then
    memo.queues[job.queue] = call('HSETNX', key.queues, job.queue, '{"below":"0","at":0}')
  end
  step.state, step.sequence = 'queued', shared.next_order()
  call('ZADD', key.queued .. job.queue, step.sequence, steps.id(job, step))
  call('LPUSH', list(job.queue), message(job, step, step.sequence))
end

-- A step that has had its turn keeps its number and goes to the front.
function queues.push_again(job, step)
  step.state = 'queued'
  call('ZADD', key.queued .. job.queue, step.sequence, steps.id(job, step))
  call('RPUSH', list(job.queue), message(job, step, shared.next_order()))
  local mark = get_mark(job.queue)
  if tonumber(step.sequence) < tonumber(mark.below) then
    set_mark(job.queue, step.sequence, mark.at)
  end
end

-- The rightmost message as job name, job id, step name and sequence number, if it is one of ours.
function queues.peek(queue)
  local rightmost = call('LINDEX', list(queue), -1) or ''
  return rightmost:match('^{"body":"%[%[\\"(.-)\\",\\"(.-)\\",\\"(.-)\\",(%d+)%]')
end

function queues.has_messages(queue)
  return call('EXISTS', list(queue)) == 1
end

function queues.pop(queue)
  call('RPOP', list(queue))
end

function queues.is_paused(queue)
  return state.paused['*'] or state.paused[queue] or false
end

-- Notes which steps have left the list by now, as if it had been seen at time `at`.
function queues.mark(queue, at)
  local _, _, _, sequence = queues.peek(queue)
  if sequence or not queues.has_messages(queue) then
    set_mark(queue, sequence or shared.next_order(), at)
  end
end

-- Pushes again one page of the steps that left the list over `grace` ago. True if there are more.
function queues.redeliver(queue, grace)
  local mark = get_mark(queue)
  if queues.is_paused(queue) or now - mark.at < grace then
    return false
  end
  local lost = call(
    'ZRANGE', key.queued .. queue, '(' .. mark.below, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, PAGE
  )
  for _, id in ipairs(lost) do
    queues.push_again(steps.get(id))
  end
  if #lost < PAGE then
    queues.mark(queue, now)
  end
  return #lost == PAGE
end
