"""Checks what a user passed, and turns it into the calls that the store takes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypedDict, cast, get_args
from uuid import UUID

from apexq import names
from apexq.errors import InvalidJob, did_you_mean
from apexq.jobs.definitions import MAX_CONCURRENCY, STANDARD_QUEUES, JobSpec, expiry_ms
from apexq.jobs.kinds import Job, JobRef
from apexq.jobs.registry import Registry
from apexq.jobs.signals import WaitFor
from apexq.jobs.values import plain_json, require_size, result_json
from apexq.records import JobType
from apexq.schedules.timings import DelayTiming, Timing, dump_timing
from apexq.settings.schema import Misfire, Overlap
from apexq.store.connection import present
from apexq.store.jobs import EnqueueCall, ScheduleCall
from apexq.store.triggers import Policies
from apexq.times import Duration, duration_ms, instant_ms, optional_ms


class Placement(TypedDict, total=False):
    """Options that say where a job waits, for how long, and how to find it again."""

    priority: int | None
    """From -100 to 100. Within a queue, the highest priority starts first.

    The default is the priority in the job's decorator, or else that of its parent, or else 0.
    """
    tenant: str | int | UUID | None
    """Whose job this is, such as a customer's id. Tenants take turns at the workers.

    The default is the value of the job's `tenant_field`, or else the tenant of its parent.
    """
    queue: str | None
    """A queue to use in place of the job's own.

    If no job names this queue, list it in the setting `queues`. Otherwise workers do not read it by
    default.
    """
    expires: Duration | datetime | None
    """Abort the job if it has not started by then, or is still being retried.

    It replaces the `expires` in the job's decorator. For a submit, give a datetime, or a duration
    that counts from the call plus any delay. For a trigger, give a duration, which counts from when
    each job could first run.
    """
    tags: Sequence[str] | None
    """Up to 10 labels by which to find the job, as in `app.jobs.list(tag="import:march")`.

    The job's children inherit them.
    """


class CommonOptions(Placement, total=False):
    """Options that many jobs can share."""

    delay: Duration | None
    """How long to wait before the job may start."""
    at: datetime | None
    """When the job may start. Give this or `delay`, but not both."""
    max_depth: int | None
    """The greatest `ctx.depth` that this job, and the jobs that it leads to, may have.

    In a job at that depth, a submit raises `LimitExceeded`. By default there is no limit.
    """
    on_quota: Literal["raise", "hold"]
    """What to do if the daily quota has no room.

    `"raise"`, the default, raises `QuotaExceeded`. `"hold"` accepts the job, which waits as
    Holding.
    """


class ChainOptions(CommonOptions, total=False):
    on_failure: Literal["stop", "continue"]
    """What `app.chain` does after a job that is not ok.

    `"stop"`, the default, aborts the later stages. Retrying the failed job restores them, except
    any that you aborted yourself.

    `"continue"` runs the later stages anyway. Retrying the failed job does not run them again.
    """


class EnqueueOptions(CommonOptions, total=False):
    job_id: str | None
    """An id of your choice, which makes the submit safe to repeat.

    A second submit with this id does nothing, for as long as the job's record is kept.

    The id has 1 to 128 ASCII letters, digits or `_ . : @ = + -`. It starts with a letter, a
    digit or `_`, but not with `trg_`.
    """
    unique_key: str | None
    """Text of up to 255 characters, which only one job of this name may hold at a time."""
    unique_until: Literal["started", "ended"]
    """How long the job holds its `unique_key`. The default is until it has `"started"`.

    With `"ended"`, the job may still submit its own next round under the same key. It does so from
    `execute`, or from a batch's `finish`. No checkpoint may follow that call.
    """
    on_duplicate: Literal["raise", "ignore", "replace"]
    """What to do if another job holds the `unique_key`.

    - `"raise"`, the default, raises `DuplicateJob`.
    - `"ignore"` submits nothing, and returns the other job's id.
    - `"replace"` gives the waiting job the new fields, `delay` and `expires`, and returns its id.
      That job keeps its other options.

    These rules apply to `"replace"`:

    - It cannot be combined with `job_id`, or with `unique_until="ended"`.
    - One tenant's job never stands in for another's.
    - If an older job that had started is retried, it gets the newer fields too, unless it has made
      a checkpoint.
    - A submit from a step, a transaction or an outbox never replaces the fields of a newer submit.

    In a step or a transaction, the call returns the id of the job that holds the key at that
    moment, or else a new id.

    Through an outbox, or during an upgrade or a repair, the call always returns a new id. A job
    gets that id only if the key is free when the submit arrives. If an outbox sends such a submit
    twice, the job may run once more.
    """
    max_delay: Duration | None
    """The longest that `on_duplicate="replace"` may postpone a job, from its first submit.

    It must be at least as long as `delay`.
    """


@dataclass(slots=True)
class Payload:
    """A job as it is stored: what to run, and its fields as JSON. Others may share its `spec`."""

    spec: JobSpec
    args: str

    def within(self, job_bytes: float) -> "Payload":
        if 4 * len(self.args) > job_bytes:  # or else it fits, whatever its characters
            require_size(self.args, f"The fields of {self.spec['name']}", job_bytes)
        return self

    def placed(self, placement: Placement) -> "Payload":
        spec = self.spec.copy()
        if (priority := placement.get("priority")) is not None:
            spec["priority"] = names.priority(priority)
        if (tenant := placement.get("tenant")) is not None:
            spec["tenant"] = names.tenant(tenant)
        if (queue := placement.get("queue")) is not None:
            spec["queue"], spec["has_own_queue"] = names.identifier(queue, "queue"), True
        if (expires := placement.get("expires")) is not None:
            spec["expires"] = expiry_ms(cast(Duration, expires))
        if (tags := placement.get("tags")) is not None and (checked := names.tags(tags)):
            spec["tags"] = checked
        return Payload(spec, self.args)


def require_known(options: Iterable[str], known: Collection[str]) -> None:
    for option in options:
        if option not in known:
            hint = did_you_mean(option, known) or " Fields go into the job itself."
            if option in EnqueueOptions.__annotations__:
                hint = " It is an option of enqueue and execute_batch."
            elif option in ("scope", "concurrency"):
                hint = " It is an option of execute_batch and @app.job."
            raise InvalidJob(f"There is no option {option!r}.{hint}")


def payload(registry: Registry, job: Job | JobRef) -> Payload:
    if isinstance(job, JobRef):
        return _payload_by_name(registry, job, JobType.QUEUEABLE)
    definition = registry.of(job)
    spec = definition.spec
    if definition.tenant_field and (tenant := definition.tenant_of(job)):
        spec = {**spec, "tenant": tenant}
    return Payload(spec, definition.fields.dump(job))


def batch_payload(
    registry: Registry, job: Job | JobRef, scope: int | None, concurrency: int | None
) -> Payload:
    if isinstance(job, JobRef):
        batch = _payload_by_name(registry, job, JobType.BATCH)
    else:
        batch = payload(registry, job)
    spec = batch.spec.copy()
    if spec["type"] != JobType.BATCH:
        raise InvalidJob(f"{spec['name']} is not a Batchable. Use enqueue or schedule for it.")
    if scope is not None:
        spec["scope"] = names.whole_number(scope, "scope", 1)
    if concurrency is not None:
        spec["concurrency"] = names.whole_number(concurrency, "concurrency", 1, MAX_CONCURRENCY)
        if definition := registry.get(spec["name"]):
            definition.check_concurrency(concurrency)
    return Payload(spec, batch.args)


def _payload_by_name(registry: Registry, ref: JobRef, presumed_type: JobType) -> Payload:
    if isinstance(ref, WaitFor):
        return Payload(ref.spec, result_json(ref.args))
    name = names.identifier(ref.name, "A job's name")
    if registry.get(name):
        known = payload(registry, registry.named(name).build(ref.args))
    else:
        queue = STANDARD_QUEUES[presumed_type]
        spec = JobSpec(name=name, type=presumed_type, queue=queue, by_ref=True)
        known = Payload(spec, plain_json(f"The fields of {name}").dump(dict(ref.args)))
    return known.placed({"queue": ref.queue})


def enqueue_call(job: Payload, options: EnqueueOptions) -> EnqueueCall:
    call: EnqueueCall = {
        "op": "enqueue",
        "id": names.new_id("job"),
        "job": job.spec,
        "args": job.args,
    }
    if options:
        require_known(options, EnqueueOptions.__annotations__)
        call["job"] = job.placed(options | {"expires": None}).spec
        _apply(options, call)
    return call


def _apply(options: EnqueueOptions, call: EnqueueCall) -> None:
    if (delay := options.get("delay")) is not None:
        call["delay"] = duration_ms(delay, "delay")
    if (at := options.get("at")) is not None:
        if delay is not None:
            raise InvalidJob("Both delay and at were given; expected one of them.")
        call["at"] = instant_ms(at, "at")
    if isinstance(expires := options.get("expires"), datetime):
        call["expires_at"] = instant_ms(expires, "expires")
    elif expires is not None:
        call["expires_in"] = expiry_ms(expires)
    if (max_depth := options.get("max_depth")) is not None:
        call["max_depth"] = names.whole_number(max_depth, "max_depth", 1)
    if (job_id := options.get("job_id")) is not None:
        call["id"] = names.job_id(job_id)
    if (key := options.get("unique_key")) is not None:
        until = options.get("unique_until", "started")
        call["unique"] = f"{call['job']['name']}:{names.label(key, 'unique_key')}"
        call["unique_until"] = names.one_of(until, "unique_until", ("started", "ended"))
    elif "unique_until" in options:
        raise InvalidJob("unique_until was given without a unique_key; give both, or neither.")
    on_quota = names.one_of(options.get("on_quota", "raise"), "on_quota", ("raise", "hold"))
    call["hold"] = on_quota == "hold"
    if "on_duplicate" in options or "max_delay" in options:
        _apply_on_duplicate(options, call)


def _apply_on_duplicate(options: EnqueueOptions, call: EnqueueCall) -> None:
    choices = ("raise", "ignore", "replace")
    choice = names.one_of(options.get("on_duplicate", "raise"), "on_duplicate", choices)
    if choice != "raise":
        if "unique" not in call:
            raise InvalidJob(f"on_duplicate is {choice!r}, but no unique_key was given. Give one.")
        call["on_duplicate"] = choice
    if choice == "replace" and call["unique_until"] == "ended":
        raise InvalidJob(
            "on_duplicate='replace' came with unique_until='ended', so a change that is made while "
            "the job runs would be missed. Leave out unique_until."
        )
    if choice == "replace" and options.get("job_id") is not None:
        raise InvalidJob(
            "on_duplicate='replace' came with a job_id, which a job that is replaced cannot take. "
            "Leave out job_id, and use the id that the call returns."
        )
    if choice == "replace" and "signal" in call["job"]:
        raise InvalidJob("A WaitFor has no fields to replace. Use on_duplicate='ignore'.")
    if (max_delay := options.get("max_delay")) is not None:
        if choice != "replace":
            raise InvalidJob("max_delay was given without on_duplicate='replace'; expected both.")
        call["max_delay"] = duration_ms(max_delay, "max_delay")
        if call["max_delay"] < call.get("delay", 0):
            raise InvalidJob(f"max_delay is {max_delay!r}; expected at least as long as delay.")


def finish_within_ms(given: Duration | None) -> int | None:
    if given is not None and not duration_ms(given, "finish_within"):
        raise InvalidJob(f"finish_within is {given!r}; expected a length such as '4h', or None.")
    return None if given is None else duration_ms(given, "finish_within")


def schedule_call(
    name: str,
    timing: Timing,
    job: Payload,
    now: int,
    *,
    overlap: Overlap,
    misfire: Misfire,
    start_at: datetime | None = None,
    end_at: datetime | None = None,
    replace: bool = False,
    finish_within: Duration | None = None,
) -> ScheduleCall:
    if "signal" in job.spec:
        raise InvalidJob("A WaitFor cannot be scheduled. Schedule a job that submits its chain.")
    gap = timing.gap if isinstance(timing, DelayTiming) else None
    if gap and overlap != "wait":
        raise InvalidJob(f"overlap is {overlap!r}, but a FixedDelay always waits. Leave it out.")
    start = optional_ms(start_at, "start_at")
    policies = Policies(
        names.one_of(overlap, "overlap", get_args(Overlap)),
        names.one_of(misfire, "misfire", get_args(Misfire)),
        finish_within_ms(finish_within),
    )
    return ScheduleCall(
        op="schedule",
        id=names.new_id("trg"),
        name=names.label(name, "A trigger's name"),
        trigger=present(
            job=job.spec,
            zone=timing.zone,
            next=timing.first(now, start or 0),
            gap=gap,
            start_at=start,
            end_at=optional_ms(end_at, "end_at"),
            **policies.for_store(),
        ),
        timing=dump_timing(timing),
        args=job.args,
        replace=replace,
    )
