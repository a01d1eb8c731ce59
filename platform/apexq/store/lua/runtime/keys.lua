-- The key map. Each key is under `apexq:<app>:`, with dashes for underscores. One that ends in ':'
-- is completed as its comment says. The capitalised types are in shapes.lua.

local key = ...

local KEYS = {
  'state', -- State
  'counters', -- Counters
  'rotation', -- the place of the lane that last went to the back
  'damage', -- zset: JSON about something that was set aside, by when
  'set_aside:', -- <when>:<its former key>, of any type
  'nothing', -- never exists

  'job:', -- <id> Job
  'payloads:', -- <job id> hash: JSON too long for the record, and checkpoints
  'counts:', -- <job id> hash: what ctx.count added up
  'log:', -- <job id> list: the latest lines of ctx.log
  'errors:', -- <job id> zset: Failure by its number
  'chunks:', -- <job id> hash: chunk number -> its records, until it has ended
  'steps:', -- <job id> hash: chunk number -> Step, while it is open
  'results:', -- <job id> hash: chunk number -> its result, until the batch is ok
  'spare_records', -- zset: id by time of ending, of aborted batches that still have their records
  'expiring', -- zset: job id by when it expires
  'stage:', -- <id> Stage
  'members:', -- <stage id> zset: job id by how far it has come, and its place
  'inputs:', -- <stage id> hash: place in the stage before -> that job's result
  'stage_of', -- hash: job id -> stage id
  'unique', -- hash: <job name>:<unique key> -> job id

  'names', -- set of job names
  'by_status:', -- <filed status>:<job name> zset: job id by order
  'by_parent:', -- <job id> zset: job id by order
  'by_trigger:', -- <trigger name> the same
  'by_tenant:', -- <tenant> the same
  'by_tag:', -- <tag> the same
  'by_failure:', -- <job name>:<error type> the same
  'failures', -- zset: <job name>:<error type> by when a job last failed so
  'ended:', -- ok, not-ok or triggers; zset: id by time of ending
  'outcomes', -- hash: <filed status>:<job name> -> how many jobs ended so
  'throughput', -- zset: the sums of those, by the minute at which they were taken

  'delayed', -- zset: <order> <step id> by due time
  'chained', -- zset: ids of stages whose jobs have not all been told of its signal
  'overlapping:', -- <trigger name> zset: step id by arrival, waiting for that trigger's open run
  'overlapping_times:', -- <trigger name> the same by fire time
  'cancelled', -- hash: trigger name -> the last of those arrivals that its deletion aborts
  'awaiting_memory:', -- <mark> zset: step id by arrival, or by minus the bytes that it needs
  'growers', -- set of <job name>:<kind of step> that added to a store that was tight
  'fires_awaiting_memory', -- zset: trigger id by the mark that memory must fall below
  'flex', -- zset: batch id by place, waiting for a slot
  'flex_sorts', -- set of <queue>:<job name>
  'flex_sort:', -- <queue>:<job name> zset: party by the place of its first batch, or shelved
  'flex_group:', -- <queue>:<job name>:<party> zset: batch id by place
  'holding', -- hash: party -> how many of its batches wait for a slot
  'slots', -- hash: batch id -> Slot
  'slots_held', -- hash: party -> how many
  'reserving', -- zset: batch id by arrival, those of runs first
  'reservations', -- set of the ids of batches that hold one
  'awaiting_quota', -- zset: step id; those of runs have -1, and the others 1
  'held_lanes', -- zset: <rank>:<party> by rank and turn
  'held:', -- <rank>:<party> zset: step id by arrival, waiting for quota
  'quota:', -- <minute since the epoch> hash: job name -> executions; also those of all runs
  'tenant_use', -- zset: tenant by its executions in the last day
  'tenant_use_in:', -- <hour since the epoch> the same for that hour
  'tenant_hours', -- zset: hour by when it ends

  'backlog', -- hash: <queue>:<job name> -> how many steps are ready
  'tenant_backlog', -- zset: tenant by how many steps are ready
  'lanes:', -- <queue> zset: lane or open gate, by priority and turn
  'lane:', -- <queue>:<lane> zset: job name by the order of its line's first step
  'line:', -- <queue>:<job name>:<lane> zset: step id by order
  'gates', -- hash: gate -> Gate
  'starts:', -- <gate> list of the latest starts' times, newest first
  'gate_expiries', -- zset: gate by when its starts no longer count
  'parked:', -- <queue>:<gate> zset: lane by the place that it had
  'parked_in:', -- <queue>:<lane> hash: job name -> the gate on which its line is parked
  'openings:', -- <queue> zset: gate by when to look at it again
  'reopenings', -- zset: queue by when to wake it for one of those
  'leases', -- hash: token -> Lease
  'expiries', -- zset: token by the end of its lease
  'lost', -- zset: token by when recovery took its lease away

  'definitions', -- hash: digest -> Definitions
  'published', -- zset: digest by when a worker last had it
  'defined_by', -- hash: job name or @<throttle> -> the digest that was last published with it

  'trigger:', -- <id> hash: record (Trigger), name, timing, args
  'trigger_ids', -- hash: name -> id of its latest trigger
  'live', -- zset of live triggers' names, in name order
  'declared', -- set of live declared triggers' names
  'due', -- zset: trigger id by next fire time
  'stalled', -- zset: trigger id by the time for which it cannot fire
  'failing', -- zset: trigger name by when its latest run ended, if that was not ok
  'runs:', -- <trigger name> hash: number -> Run; history -> History; ok, backfilled -> OkTimes
  'open_jobs:', -- <trigger name> zset: the job ids of its open runs, by fire time
  'run_of', -- hash: job id -> RunRef, while the job is open

  'lock', -- Lock
  'pulse', -- Pulse
  'beats', -- hash: id -> Process
  'workers', -- hash: id -> Process
  'alarm', -- not a key: the channel on which beats sleep
}

local by_app = {}

function key.switch_to(app)
  if not by_app[app] then
    by_app[app] = {root = 'apexq:' .. app .. ':'}
    for _, name in ipairs(KEYS) do
      by_app[app][name:match('[^:]+')] = by_app[app].root .. name:gsub('_', '-')
    end
  end
  for name, full in pairs(by_app[app]) do
    key[name] = full
  end
end
