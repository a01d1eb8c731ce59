-- The key map. A name that ends in ':' is a prefix, completed as its comment says.

local function key_map(app_name)
  local root = 'apexq:' .. app_name .. ':'
  return {
    state = root .. 'state', -- JSON: format version, limits, counters, pauses, the beat lock

    job = root .. 'job:', -- <id> hash: record (JSON), and the user's args, fields and result
    counts = root .. 'counts:', -- <id> hash: what ctx.count added up
    errors = root .. 'errors:', -- <id> list of final errors, oldest first
    chunks = root .. 'chunks:', -- <id> hash: number -> records; in a rerun, also old errors
    unique = root .. 'unique', -- hash: <job name>:<unique key> -> job id
    outcomes = root .. 'outcomes', -- hash: <outcome>:<job name> -> how many jobs ended so

    names = root .. 'names', -- set of job names
    by_status = root .. 'by-status:', -- <standing>:<job name> zset: job id by order
    by_parent = root .. 'by-parent:', -- <job id> zset: job id by order
    by_trigger = root .. 'by-trigger:', -- <trigger id> zset: job id by order
    ended = root .. 'ended:', -- ok, not-ok or triggers; zset: id by time of ending

    -- A step's id is <step name>:<job id>. An open step is in exactly one of the next six.
    delayed = root .. 'delayed', -- zset: step id by due time
    flex = root .. 'flex', -- list of batch ids that wait for a slot
    held = root .. 'held', -- zset: step id by order, waiting for one execution
    reserving = root .. 'reserving', -- zset: step id by the executions that its batch needs
    queued = root .. 'queued:', -- <queue> zset: step id by its message's sequence number
    leases = root .. 'leases', -- hash: token -> JSON
    expiries = root .. 'expiries', -- zset: token by the end of its lease
    lost = root .. 'lost', -- zset: token by when recovery took it away
    queues = root .. 'queues', -- hash: queue -> JSON, the mark for finding lost messages
    quota = root .. 'quota:', -- <minute since the epoch> hash: job name -> executions

    trigger = root .. 'trigger:', -- <id> hash: name, record (JSON), timing, args
    trigger_ids = root .. 'trigger-ids', -- hash: name -> id of its latest trigger
    live = root .. 'live', -- zset of live triggers' names, in name order
    declared = root .. 'declared', -- set of live declared triggers' names
    due = root .. 'due', -- zset: trigger id by next fire time
    running = root .. 'running:', -- <trigger name> set: the job ids of its open runs
    requested = root .. 'requested:', -- <trigger name> list: run_now jobs that wait for those
    runs = root .. 'runs:', -- <trigger name> hash: run number -> JSON; also last, succeeded

    beats = root .. 'beats', -- hash: id -> JSON
    workers = root .. 'workers', -- hash: id -> JSON
    wake = root .. 'wake', -- not a key: the channel on which beats sleep
  }
end
