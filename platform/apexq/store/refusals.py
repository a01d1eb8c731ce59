"""Turns a script's refusal, which is a word and some facts, into the error that a user reads."""

from typing import Any

from apexq.errors import (
    ApexqError,
    DuplicateJob,
    DuplicateName,
    InvalidJob,
    InvalidState,
    LimitExceeded,
    NotFound,
    QuotaExceeded,
    StoreUnavailable,
    did_you_mean,
)
from apexq.times import to_datetime

_MESSAGES: dict[str, tuple[type[ApexqError], str]] = {
    "unknown": (NotFound, "Nothing has the id {id!r}. If it ended, its record may have expired."),
    "scheduled_jobs": (
        LimitExceeded,
        "There are already {limit:,} scheduled jobs, the most that limits.scheduled_jobs allows. "
        "Abort one or raise the limit. A single job with a delay needs no trigger.",
    ),
    "holding_batches": (
        LimitExceeded,
        "The flex queue is full: limits.holding_batches allows {limit:,} batches of one tenant "
        "to wait for a slot. Submit again later, or raise that limit or limits.active_batches.",
    ),
    "full": (
        LimitExceeded,
        "Redis would use {used:,} of its {limit:,} bytes, and new work stops at 80% of maxmemory. "
        "Let the accepted work drain, purge ended jobs, or give Redis more memory.",
    ),
    "declared": (
        InvalidState,
        "The trigger {name!r} is declared in code or apexq.toml, so it cannot be aborted. "
        "Pause it, or remove its declaration.",
    ),
    "damaged": (
        InvalidState,
        "The stored record of the trigger {name!r} is damaged. Replace it, or delete it and "
        "schedule it again.",
    ),
    "damaged_job": (
        InvalidState,
        "The stored records of job {id} were damaged, so it cannot run again. Submit it anew.",
    ),
    "nothing_failed": (
        InvalidState,
        "Job {id} is {status} and has no failed step to run again. "
        "Expected a job that is Failed, Aborted, or Completed with errors.",
    ),
    "has_ended": (
        InvalidState,
        "Job {id} is {status}; expected one that waits. A job that was not ok can be retried.",
    ),
    "shared_throttle": (
        InvalidJob,
        "All tenants share the throttle {name!r}, so no plan can override it. Give it "
        "per_tenant=True, or change it for all under [throttles] in apexq.toml.",
    ),
    "still_running": (
        InvalidState,
        "Job {id} has ended, but a step of it is still running. Retry it once that has stopped.",
    ),
    "records_gone": (
        InvalidState,
        "What job {id} would need, to go on from where it was, is no longer stored. "
        "It must start over: submit it again.",
    ),
    "skipped": (
        InvalidState,
        "Retry {culprit} instead, and the chain goes on.",
    ),
    "aborted": (
        InvalidState,
        "Job {id} was aborted, which a finalizer or an error handler may not undo.",
    ),
    "stopped": (InvalidState, "The step was stopped: its job was aborted, or its lease was lost."),
    "results_gone": (
        InvalidState,
        "Job {id} has ended, so the results that it was to read are no longer kept for it.",
    ),
    "chunks_results_not_kept": (
        LimitExceeded,
        "The chunks' results were not kept: together they took over a tenth of Redis's memory, or "
        "limits.batch_bytes if it has no maxmemory. Return less, or add up with ctx.count.",
    ),
    "stage_results_not_kept": (
        LimitExceeded,
        "The results of the stage before were not kept. Either they took over half of Redis's "
        "memory, or the chain was aborted and Redis needed the room. Return less, such as ids, and "
        "submit the chain again.",
    ),
    "results_damaged": (
        InvalidState,
        "Some of the results that this step reads were deleted from Redis or overwritten. Submit "
        "the chain or the batch again.",
    ),
    "own_key": (
        InvalidState,
        "Job {id} holds its unique_key until it has ended, so a checkpoint cannot commit another "
        "job with that key. Enqueue the next round after the last checkpoint.",
    ),
    "inbox_full": (
        StoreUnavailable,
        "The store is being upgraded or repaired, and cannot keep more jobs meanwhile: they may "
        "take {bytes:,} bytes, within 80% of maxmemory. Nothing was submitted. Try again shortly, "
        "and see that a beat of this release is running.",
    ),
    "backfill_too_large": (
        LimitExceeded,
        "The runs' arguments would take over 16 MiB. Backfill at most {most:,} times at once.",
    ),
    "backfilled": (
        InvalidState,
        "Job {id} is from a run of {name!r} whose time a backfill has run again, or is about to. "
        "A retry would do that work twice.",
    ),
    "deleted": (InvalidState, "The trigger {name!r} was deleted. Schedule it again to run it."),
    "overlap": (
        InvalidState,
        "Job {id} belongs to a run of {name!r}, whose runs may not overlap, and another is open. "
        "Retry it when that has ended, perhaps with the trigger paused. A backfill runs several "
        "failed times in turn.",
    ),
    "not_in_flex_queue": (
        NotFound,
        "Job {id!r} is not in the flex queue, which holds only batches that wait for a slot.",
    ),
    "all_paused": (
        InvalidState,
        "All queues are paused, so {queue!r} cannot resume alone. Resume without naming a queue.",
    ),
}


def error_for(refusal: dict[str, Any]) -> ApexqError:
    match refusal["refused"]:
        case "quota":
            return _quota_error(refusal)
        case "duplicate":
            return DuplicateJob(
                f"A {refusal['name']} with this unique_key already exists: {refusal['id']}. "
                f"Wait for that job, abort it, or use another key.",
                refusal["id"],
            )
        case "name":
            fix = "pass replace=True, abort it first, or choose another name"
            if refusal.get("declared"):
                fix = "it is declared in code or apexq.toml, so change it there"
            return DuplicateName(f"A trigger named {refusal['name']!r} already exists; {fix}.")
        case "unknown_trigger":
            wanted = refusal["trigger"]
            hint = did_you_mean(wanted, refusal["names"])
            return NotFound(f"No trigger has the id or name {wanted!r}.{hint}")
        case "forgotten":
            return InvalidState(
                f"It is no longer known which runs of {refusal['name']!r} were ok before "
                f"{to_datetime(refusal['since']):%Y-%m-%d %H:%M:%S} UTC, so a backfill could "
                f"repeat one. Start later, or run it now for each earlier time."
            )
        case "unknown_job":
            hint = did_you_mean(refusal["name"], refusal["names"])
            return NotFound(f"No job is named {refusal['name']!r}.{hint}")
        case "unknown_throttle":
            known = sorted({*refusal["names"], *refusal["known"]})
            hint = did_you_mean(refusal["name"], known) or f" Known: {', '.join(known) or 'none'}."
            return NotFound(f"No throttle is named {refusal['name']!r}.{hint}")
        case word:
            kind, message = _MESSAGES[word]
            return kind(message.format(**refusal))


def _quota_error(refusal: dict[str, Any]) -> QuotaExceeded:
    retry_at = to_datetime(refusal["retry_at"]) if "retry_at" in refusal else None
    later = "Submit fewer at once"
    if retry_at:
        later = f"Submit again at {retry_at:%Y-%m-%d %H:%M} UTC at the earliest"
    ahead = f"ready steps will take {refusal['ahead']:,}, even if they are paused or throttled now"
    others = [ahead] * bool(refusal["ahead"])
    if refusal["kept"]:
        others.append(f"{refusal['kept']:,} are kept for schedules (limits.kept_for_schedules)")
    if (kept_for := refusal.get("kept_for")) in ("runs", "batches"):
        others.append(f"some are left for the {kept_for} that are under way")
    whose, setting = "The daily quota", "limits.daily_executions"
    if "tenant" in refusal:
        whose = f"The daily quota of the tenant {refusal['tenant']!r}"
        setting = "its plan, or limits.tenant_daily_executions"
    return QuotaExceeded(
        f"{whose} has no room for {refusal['needed']:,} more: {refusal['used']:,} of "
        f"{refusal['limit']:,} executions ({setting}) are used"
        f"{''.join(f', and {each}' for each in others)}. "
        f"{later}, pass on_quota='hold', or raise the limit.",
        retry_at,
    )
