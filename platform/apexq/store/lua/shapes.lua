-- Every record that is stored. Times are in milliseconds. Users' JSON stays inside strings, since
-- cjson would round its numbers and turn [] into {}.
--
-- The table under each class names the fields without which such a record counts as damaged.

local shapes = ...

-- A line of JSON, perhaps followed by one with details that JSON leaves out, such as time zones.
---@alias Payload string|true true if it is so long that it is kept beside its job

---@class Job
---@field id string its key has it, so it is not stored
---@field name string
---@field type string
---@field queue string
---@field order integer its place among all jobs
---@field status string
---@field args Payload
---@field fields? Payload as the last step of a stateful batch left them
---@field result? Payload
---@field handed_on? Payload its result as the next stage is to read it, until it is ok
---@field note? string what last went wrong
---@field remark? string what a step that succeeded could not keep
---@field created integer
---@field started? integer
---@field ended? integer
---@field step? Step its open step; for a batch that is running chunks, the finish that follows them
---@field attempts? integer the starts of all its steps
---@field generation? integer how often it was reopened
---@field last_request? string the last call that retried it, or aborted it among many
---@field by_ref? true its producer knew only its name
---@field has_own_queue? true which was chosen all the same
---@field priority? integer
---@field tenant? string
---@field tags? string[]
---@field headers? string JSON
---@field unique? string
---@field unique_until? 'started'|'ended'
---@field has_counts? true
---@field has_checkpoints? true
---@field progress? number[] what is done, and perhaps of how much
---@field log? {lines: integer, bytes: integer} the lines so far, and the size of those kept
---@field expires? integer
---@field lifetime? integer how long after its turn has come it expires
---@field due? integer the time that it was delayed until, if it was aborted before then
---@field put_back_since? integer since when no worker has been able to run it
---@field damaged? true it was set aside, and cannot be retried
--- Its errors:
---@field errors? integer how many, not counting a batch's failed start or finish
---@field last_error? integer the number of its latest error
---@field failure? integer the number of the error that made it Failed
---@field conflicts? integer[] the numbers of the errors that are schedules it could not make
---@field gave_up_schedule? true a retry could not make one of those either
--- Where it comes from:
---@field parent? string
---@field depth? integer
---@field max_depth? integer
---@field trigger? string
---@field trigger_name? string
---@field scheduled_for? integer
---@field zone? string
---@field run? RunRef
---@field requested_of? string the name of the trigger whose run_now made it
--- In a chain:
---@field stage? string
---@field place? integer in that stage, from 1
---@field skipped? true it was aborted because an earlier stage was not ok
--- Finalizers and error handlers:
---@field free? true it costs no quota
---@field subject? string the job that it finalizes
---@field cause? Failure what ended that job
---@field from_handler? true it is a handler, or descends from one
---@field failures? integer how many failures in a row led to it
--- Batches:
---@field scope? integer
---@field concurrency? integer
---@field total? integer its chunks, once start has succeeded
---@field opened? integer chunks up to this number have become steps
---@field processed? integer chunks that have ended at least once
---@field chunks? table<string, integer> how many open chunks are in each state
---@field unfinished? integer[] chunks that were open when it failed or was aborted
---@field gave_up_records? true after it was aborted, so it cannot go on
---@field kept_chunks? integer those that its start had stored at its last checkpoint
---@field result_bytes? integer of its chunks
---@field gave_up_results? true since those were too many
---@field rerun? {after: integer, upto: integer, left: integer} the errors whose chunks run again
---@field slot? true
---@field needs? integer executions that it has yet to reserve
---@field reserved? integer what is left of its reservation
shapes.job = {name = 'string', type = 'string', queue = 'string', order = 'number'}

---@class Step
---@field kind 'execute'|'start'|'chunk'|'finish'|'finalize'
---@field state? string the name of a wait, ready, running, or suspended with its batch
---@field chunk? integer
---@field error? integer the error whose chunk it runs again, which also has its records
---@field order? integer its place in its line
---@field due? integer
---@field since? integer when it became ready, or when its delay began
---@field room? integer the bytes that it waits for, having run out of memory
---@field paid? integer the minute in which it was charged
---@field prepaid? true its batch's reservation will pay for it
---@field has_waited? true for quota, so it goes before newcomers
---@field place? integer among those that wait for quota, or for an open run
---@field first_since? integer when its batch was first in line for a reservation
---@field is_let_through? true it may start though Redis is full
---@field passed_over? integer how often it missed its turn at a throttle
---@field attempt? integer
---@field retried? integer
---@field checkpointed? integer grows with each checkpoint
---@field logged? integer grows with each line of its log
---@field losses? integer how often it lost its worker
---@field is_suspect? true the last time, it cannot be told whether it was the cause
---@field put_back? integer how often in a row a worker could not run it
shapes.step = {kind = 'string', state = 'string'}

---@class Failure Stored as JSON, since Python reads it whole.
---@field type string
---@field message string
---@field traceback? string
---@field number integer
---@field job_id string
---@field job string
---@field phase string
---@field at integer
---@field chunk? integer
---@field records? string those of a failed chunk
---@field call? table the schedule call that met a conflict

---@class Lease A turn's hold on the steps that it has claimed and not yet committed.
---@field queue string
---@field definitions string the digest of its worker's
---@field serial integer how many exchanges the turn has made
---@field steps string[]
---@field is_alone? true its step is all that its worker runs
---@field permits? string[] the gates of its step; a throttled step shares no lease
shapes.lease = {queue = 'string', serial = 'number', steps = 'table'}

---@class Slot
---@field queue string
---@field name string
---@field party string
shapes.slot = {queue = 'string', name = 'string', party = 'string'}

---@class Gate
---@field running integer the permits that are taken
---@field queues table<string, boolean> those with lines parked on it; false if it let an offer pass
---@field served table<string, integer> by queue, the order of its latest permit
---@field changed_at? integer when a permit was last taken, or came back while all were taken
---@field closed_at? integer
---@field closed_until? integer
---@field earmark? {line: string, since: integer, ends: integer} one permit, kept for that line
shapes.gate = {running = 'number', queues = 'table', served = 'table'}

---@class Stage
---@field previous? string
---@field next? string
---@field continues? true the next one starts however this one ends
---@field signal 'wait'|'go'|'skip' what its jobs are to do
---@field culprit? string the job that they are skipped for
---@field has_news? true some of them may not have been told
---@field size integer
---@field records integer how many of its jobs have not been deleted
---@field inputs? integer how many results the stage before has for it, while any job may need them
shapes.stage = {signal = 'string', size = 'number', records = 'number'}

---@class Trigger
---@field id string stored beside the record, as is its name
---@field name string
---@field revision integer grows with each change
---@field job? {name: string, type: string, queue: string} nil if the record was damaged
---@field zone string
---@field overlap 'wait'|'skip'|'allow' a fixed delay waits, whatever this is
---@field misfire 'once'|'skip'|'all'
---@field next? integer
---@field previous? integer
---@field latest? integer the last time that was backfilled, or fired by a clock that was ahead
---@field changed_at integer the latest time at which it changed
---@field gap? integer of a fixed delay
---@field start_at? integer
---@field end_at? integer
---@field paused? true
---@field blocked? true a fire is due, and waits for the open run or for memory
---@field unblocked? integer when that run ended
---@field owed_until? integer fire times up to this one must each run
---@field times_triggered? integer
---@field times_missed? integer
---@field declared? string the digest of its declaration
---@field declared_timing? string if an operator has given it another
---@field is_dismissed? true it was deleted when it was already complete
---@field is_stalled? true it is filed as blocked, or in error
---@field celery? true it sends a Celery task: an entry of beat_schedule, or what its args say
---@field first_asked? integer when a Celery schedule that only its code can read was first asked
---@field error? string
---@field ended? integer
---@field final_state? 'COMPLETE'|'DELETED'
shapes.trigger = {revision = 'number'}

---@class Run
---@field scheduled_for integer
---@field job_id? string
---@field open? integer its jobs that have not ended
---@field not_ok? integer
---@field culprits? string[] the ids of the first few that are not ok
---@field ended? integer
---@field is_final? true a job that kept it from being ok has been deleted
---@field missed? integer in place of a run: so many fire times in a row
shapes.run = {scheduled_for = 'number'}

---@class RunRef
---@field name string its trigger's
---@field number integer
---@field scheduled_for integer
shapes.run_ref = {name = 'string', number = 'number'}

---@class History
---@field last integer the number of the latest run
---@field succeeded? integer
---@field judged? integer the latest time whose run has ended
---@field is_failing? true that run was not ok
shapes.history = {last = 'number'}

---@class OkTimes
---@field spans integer[][] each a first time, a last and, if those differ, the gap between times
---@field since? integer earlier ones may have been forgotten
shapes.ok_times = {spans = 'table'}

---@class State What rarely changes. Stored as JSON, in which every release can read `format`.
---@field format integer
---@field born string tells this store from an earlier one at the same address
---@field limits table<string, integer|boolean>
---@field paused table<string, true> by queue, or '*'
---@field paused_jobs table<string, true>
---@field throttles table<string, Rule> as the beats declare them
---@field pressure? integer the last mark that memory passed
---@field rewinding? string how far the mending of a clock that was set back has come
---@field list_prefix string what kombu puts before the name of a list
---@field declared? string the digest of all that the beats declare
---@field upgrade? table how far a migration has come

---@class Counters What changes with nearly every submit.
---@field order integer
---@field highest_order? integer before the clock was set back
---@field sequence integer the order of the step that last became ready
---@field flex_place integer
---@field charged integer the sum of the quota's buckets
---@field charged_to_runs integer
---@field oldest_bucket? integer
---@field newest_bucket? integer
---@field reserved integer
---@field reserved_by_runs integer
---@field set_aside? {id: string, needs: integer, slack: integer} for the first batch that waits
---@field tenant_hour? integer the last one in which a tenant was charged
---@field scheduled_jobs integer
---@field active_batches integer
---@field memory_used integer
---@field memory_max integer
---@field memory_checked integer
---@field unchecked_bytes integer written since
---@field fires integer
---@field lateness integer
---@field lateness_total integer
shapes.counters = {order = 'number', charged = 'number', reserved = 'number'}

---@class Lock
---@field holder string
---@field since integer its last renewal
---@field ends integer
shapes.lock = {holder = 'string', ends = 'number'}

---@class Pulse
---@field at integer when a beat or a worker last reached Redis
---@field steady_since integer
shapes.pulse = {at = 'number', steady_since = 'number'}

---@class Process A beat or a worker. The rest of its fields are for operators.
---@field seen integer
---@field silence integer how long it may go unseen and still count as live
---@field queues? string[] a worker's
---@field digest? string of a beat's declarations
shapes.process = {seen = 'number', silence = 'number'}

---@class Definitions What a worker knows. Stored as JSON, under its digest.
---@field jobs table<string, Definition>
---@field throttles table<string, Rule>
---@field handlers string[] the names of its error handlers

---@class Definition
---@field name string
---@field type string
---@field queue string
---@field priority? integer
---@field tenant_field? string
---@field throttles? string[]
---@field retries integer
---@field backoff integer
---@field max_backoff? integer
---@field fails_on_timeout? true its retries are for other errors
---@field expires? integer how long after it is due
---@field burst boolean
---@field finalizer? string its name

---@class Rule A throttle's limits.
---@field rate? integer the most starts in any `window`
---@field window? integer
---@field concurrency? integer
---@field per_tenant boolean
