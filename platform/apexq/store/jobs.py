"""Submitting jobs, reading their records, and an operator's changes to them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, cast

from pydantic_core import from_json

from apexq.errors import StoreUnavailable
from apexq.jobs.definitions import JobSpec
from apexq.jobs.values import json_of
from apexq.records import (
    Chain,
    Counts,
    JobError,
    JobRecord,
    JobStatus,
    JobType,
    Progress,
    Stage,
    StageMember,
    Standing,
    Wait,
)
from apexq.store.audit import Entry, entry
from apexq.store.connection import Connection, Reply
from apexq.store.refusals import error_for
from apexq.times import optional_datetime, to_datetime

_LONGEST_IN_JSON = 512


class EnqueueCall(TypedDict):
    op: Literal["enqueue"]
    id: str
    job: JobSpec
    args: str
    at: NotRequired[int]
    delay: NotRequired[int]
    max_depth: NotRequired[int]
    unique: NotRequired[str]
    unique_until: NotRequired[str]
    on_duplicate: NotRequired[str]
    max_delay: NotRequired[int]
    made_at: NotRequired[str]  # in microseconds; see duplicates.lua
    headers: NotRequired[str]
    parent: NotRequired[str]  # only if it is sent apart from its parent's step
    hold: NotRequired[bool]
    expires_at: NotRequired[int]
    expires_in: NotRequired[int]
    stage: NotRequired[str]
    new_stage: NotRequired[dict[str, Any]]  # a Stage of chain/stages.lua, with its first job
    awaits: NotRequired[bool]  # an earlier stage
    failure: NotRequired[Mapping[str, object]]  # it is recorded as Failed, with this error


class TriggerSpec(TypedDict):
    job: JobSpec
    zone: str
    overlap: NotRequired[str]
    misfire: NotRequired[str]
    next: NotRequired[int]
    gap: NotRequired[int]
    start_at: NotRequired[int]
    end_at: NotRequired[int]
    declared: NotRequired[str]
    finish_within: NotRequired[int]
    celery: NotRequired[bool]
    paused: NotRequired[bool]


class ScheduleCall(TypedDict):
    op: Literal["schedule"]
    id: str
    name: str
    trigger: TriggerSpec
    timing: str
    args: str
    replace: bool
    audit: NotRequired[Entry]


class AbortCall(TypedDict):
    op: Literal["abort"]
    id: str
    reason: NotRequired[str]
    stop: NotRequired[bool]
    audit: NotRequired[Entry]


class SignalCall(TypedDict):
    op: Literal["signal"]
    id: str
    name: str
    args: str  # its value


Call = EnqueueCall | ScheduleCall | AbortCall | SignalCall
Seen = dict[str, Any]


class Precheck(TypedDict):
    seen: Seen  # what the call changes, for the checks after it
    answer: NotRequired[str]  # the id of a job or a signal that would stand for it


class Log(NamedTuple):
    total: int  # how many lines there have been, of which only the latest are kept
    lines: list[str]
    lost: int  # how many more were never stored, because Redis was full


def job_name_of(call: EnqueueCall | ScheduleCall) -> str:
    return (call["job"] if call["op"] == "enqueue" else call["trigger"]["job"])["name"]


def _as_sent(calls: Sequence[Call]) -> dict[str, Any]:
    """Leaves out of the JSON what Redis would be slow to parse. `calls.unpack` puts it back."""
    sent, attachments, last_job = [], [], None
    for whole in calls:
        call: dict[str, Any] = whole.copy()  # type: ignore[assignment]
        if last_job and call.get("job") == last_job:
            del call["job"]
        else:
            last_job = call.get("job")
        if len(call.get("args", "")) > _LONGEST_IN_JSON:
            attachments.append(call["args"])
            call["args"] = len(attachments)
        sent.append(call)
    return {"calls": sent, "attachments": attachments} if attachments else {"calls": sent}


class JobStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, calls: Sequence[Call], accepted: bool = False) -> str | None:
        """If an earlier job or signal stands for the first call, this returns its id."""
        args = _as_sent(calls)
        if_closed = None
        if accepted:  # an outbox keeps its own rows while the store is closed
            args["accepted"] = True
        elif {call["op"] for call in calls} == {"enqueue"}:
            if_closed = partial(self._hold, args)
        try:
            reply = self._connection.transition("submit", if_closed, **args)
        except StoreUnavailable as error:
            error.ids = [call["id"] for call in calls]
            raise
        return reply.get("answer")

    def _hold(self, args: Mapping[str, Any]) -> Reply | None:
        return self._connection.setup("hold", True, **args) or None

    def precheck(self, call: Call, seen: Seen) -> Precheck:
        """Raise if the call would be refused."""
        # While the store is closed, the job will be checked when the inbox is accepted.
        unchecked = (lambda: {"seen": seen}) if call["op"] == "enqueue" else None
        return cast(Precheck, self._connection.query("precheck", unchecked, call=call, seen=seen))

    def get(self, job_id: str) -> JobRecord:
        return self.record(self._connection.query("job", id=job_id)["job"])

    def stored_args(self, job_id: str) -> str:
        return str(self._connection.query("job", id=job_id)["job"]["args"])

    def status(self, job_id: str) -> JobStatus:
        return JobStatus(self._connection.query("job", id=job_id, brief=True)["job"]["status"])

    def results(
        self, job_id: str, of: Literal["stage", "chunks"], start: int
    ) -> tuple[int, Sequence[str | Literal[False]]]:
        """How many there are for the job to read, and a page of them."""
        reply = self._connection.query("results", id=job_id, of=of, **{"from": start + 1})
        return reply["total"], reply["results"] or ()

    def chain(self, job_id: str) -> Chain:
        reply = self._connection.query("chain", id=job_id)
        stages = [
            Stage(
                each["id"],
                Counts(each["counts"]),
                [StageMember(job["id"], job["name"], job["is"]) for job in each["sample"]],
                each["is_own"],
            )
            for each in reply["stages"]
        ]
        return Chain(stages, reply["has_earlier"], reply["has_later"])

    def stage(
        self, stage_id: str, standing: Standing, offset: int, count: int
    ) -> tuple[int, list[JobRecord]]:
        """How many of its jobs have that standing, and a page of those that are still kept."""
        page = {"offset": str(offset), "count": count}  # an offset may be too long for Lua's JSON
        reply = self._connection.query("stage", id=stage_id, standing=standing, **page)
        return reply["total"], list(map(self.record, reply["jobs"]))

    def count(self, job_id: str, name: str) -> int | None:
        total = self._connection.query("counts", id=job_id, name=name)["counts"].get(name)
        return None if total is None else int(total)

    def few_counts(self, job_id: str) -> Counts | None:
        """None if they are many."""
        page = self._connection.query("counts", id=job_id)
        return None if "cursor" in page else self.counts(job_id, page["counts"], None)

    def counts(
        self, job_id: str, first_page: Mapping[str, str] = {}, cursor: str | None = "0"
    ) -> Counts:
        totals = dict(first_page)
        while cursor:
            page = self._connection.query("counts", id=job_id, cursor=cursor)
            totals.update(page["counts"])
            cursor = page.get("cursor")
        return Counts({name: int(total) for name, total in totals.items()})

    def log(self, job_id: str, after: int = 0) -> Log:
        """With the lines after that number."""
        reply = self._connection.query("log", id=job_id, after=after)
        return Log(reply["total"], list(reply["lines"]), reply["lost"])

    def errors(self, job_id: str, offset: int = 0) -> Iterator[JobError]:
        while page := self._connection.query("errors", id=job_id, offset=offset)["errors"]:
            yield from (job_error(from_json(stored)) for stored in page)
            offset += len(page)

    def last_failures(self, job_id: str) -> list[JobError]:
        """The errors after which its open steps are retried."""
        return list(map(job_error, self._connection.query("last_failures", id=job_id)["failures"]))

    def retry(self, job_id: str, request: str, failures: int) -> None:
        self._connection.transition(
            "retry",
            id=job_id,
            request=request,
            failures=failures or None,
            audit=entry("retry", "job", job_id),
        )

    def end_delay(self, job_id: str, request: str) -> bool:
        audit = entry("run now", "job", job_id)
        reply = self._connection.transition("end_delay", id=job_id, request=request, audit=audit)
        return "had_no_effect" not in reply

    def purge(self, before: int) -> int:
        purged, audit = 0, entry("purge", "jobs", detail=f"ended before {to_datetime(before)}")
        while (page := self._connection.transition("purge", before=before, audit=audit))["more"]:
            purged += page["purged"]
        return purged

    def flex_queue(self, offset: int | None = 0) -> Iterator[JobRecord]:
        while offset is not None:
            page = self._connection.query("flex", offset=offset)
            yield from map(self.record, page["jobs"])
            offset = page.get("offset")

    def slot_holders(self) -> list[JobRecord]:
        return list(map(self.record, self._connection.query("slots")["jobs"]))

    def move(
        self, job_id: str, to: Literal["front", "end", "before", "after"], other: str | None = None
    ) -> None:
        audit = entry("move", "job", job_id, f"{to} {other}" if other else f"to the {to}")
        self._connection.transition("move", id=job_id, to=to, other=other, audit=audit)

    def record(self, job: Reply) -> JobRecord:
        refusal = job.get("no_retry")
        return JobRecord(
            id=job["id"],
            name=job["name"],
            args=json_of(job["args"]),
            job_type=JobType(job["type"]),
            queue=job["queue"],
            priority=job.get("priority", 0),
            tenant=job.get("tenant"),
            tags=list(job.get("tags", ())),
            headers=from_json(job.get("headers", "{}")),
            status=JobStatus(job["status"]),
            wait=_wait(job["wait"]) if "wait" in job else None,
            is_running=job["is_running"],
            can_retry=refusal is None,
            why_no_retry=str(error_for(refusal))
            if refusal and refusal["refused"] != "nothing_failed"
            else None,
            held_for=job["wait"]["reason"] if job["status"] == JobStatus.HOLDING else None,
            delayed_until=optional_datetime(job.get("due")),
            expires_at=optional_datetime(job.get("expires")),
            extended_status=job.get("note"),
            error_type=job.get("error_type"),
            progress=Progress(*job["progress"]) if "progress" in job else None,
            total_job_items=job.get("total", 0),
            job_items_processed=job.get("processed", 0),
            number_of_errors=job.get("errors", 0),
            attempts=job.get("attempts", 0),
            parent_job_id=job.get("parent"),
            trigger_id=job.get("trigger"),
            scheduled_for=optional_datetime(job.get("scheduled_for"), job.get("zone")),
            created_at=to_datetime(job["created"]),
            started_at=optional_datetime(job.get("started")),
            completed_at=optional_datetime(job.get("ended")),
            counts=self.counts(job["id"], job.get("counts", {}), job.get("counts_cursor")),
            result=from_json(job["result"]) if "result" in job else None,
        )


def _wait(wait: Reply) -> Wait:
    return Wait(opens_at=optional_datetime(wait.pop("opens_at", None)), **wait)


def job_error(stored: Reply) -> JobError:
    return JobError(
        job_id=stored["job_id"],
        job=stored["job"],
        phase=stored["phase"],
        chunk=stored.get("chunk"),
        type=stored["type"],
        type_path=stored.get("type_path", ""),
        message=stored["message"],
        traceback=stored.get("traceback", ""),
        at=to_datetime(stored["at"]),
        scheduled_for=optional_datetime(stored.get("scheduled_for")),
        records=json_of(stored["records"]) if "records" in stored else None,
    )
