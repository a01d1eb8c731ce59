"""What a running step knows about itself, and the exceptions with which it steers its outcome."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from apexq import names
from apexq.errors import InvalidJob, InvalidState
from apexq.jobs.throttles import Throttle, require_throttle
from apexq.records import Counts
from apexq.times import Duration, duration_ms

# Redis adds in 64 bits, and up to 1,000 chunks that run at once can each add this much.
_LARGEST_COUNT = 2**53
_SMALL_COUNT = 2**31  # no job has enough steps for these to add up to that
_MAX_FAILURES_IN_A_ROW = 5
_counting = threading.Lock()


@dataclass(kw_only=True)
class Context:
    """The `ctx` of a job's methods. `counts` holds earlier steps' counts and this one's."""

    job_id: str
    idempotency_key: str
    trigger_id: str | None = None
    scheduled_for: datetime | None = None
    tenant: str | None = None
    attempt: int = 1
    depth: int = 1
    chunk: int | None = None
    number_of_errors: int = 0
    counts: Counts = field(default_factory=Counts)
    counted: Counts = field(default_factory=Counts, repr=False)
    is_aborted: Callable[[], bool] = field(default=lambda: False, repr=False)
    failures_in_a_row: int = field(default=0, repr=False)  # that led to this job

    @property
    def aborted(self) -> bool:
        """Whether the job has been aborted by now. Each read asks Redis."""
        return self.is_aborted()

    def count(self, name: str, n: int = 1) -> None:
        """Add to one of the job's counts, if this step succeeds."""
        if name not in self.counted:
            names.label(name, "A count's name")
        if not isinstance(n, int) or (
            abs(self.counted[name] + n) > _SMALL_COUNT
            and abs(self.counts[name] + n) > _LARGEST_COUNT
        ):
            raise InvalidJob(
                f"ctx.count({name!r}, {n!r:.40}): expected a whole number that keeps the total "
                f"within 2**53. Count money in cents, or keep totals in a stateful batch's fields."
            )
        with _counting:
            self.counted[name] += n
            if isinstance(self.counts, dict):  # or else it is a view, which adds `counted` itself
                self.counts[name] += n


def reason_to_give_up(failures_in_a_row: int) -> str | None:
    """Why a finalizer or an error handler may not try its job again, if it may not."""
    if failures_in_a_row <= _MAX_FAILURES_IN_A_ROW:
        return None
    return (
        f"A job may be tried again from its finalizer or an error handler after "
        f"{_MAX_FAILURES_IN_A_ROW} failures in a row, and this is failure {failures_in_a_row}. "
        f"Fix the cause, then retry the job."
    )


# A pool process runs one step at a time, so all of its threads belong to that step.
running: list[Context] = []


def failures_in_a_row() -> int:
    """Those that led to the running step, if there is one."""
    return running[-1].failures_in_a_row if running else 0


def current() -> Context:
    """The `ctx` of the step that is running."""
    if not running:
        raise InvalidState(
            "apexq.current() was called outside a step; expected a job to be running."
        )
    return running[-1]


class Retry(Exception):
    """Raise it to run the step again later, without using up one of its retries.

    With `throttle`, no other step passes that throttle for as long either.
    """

    def __init__(self, after: Duration = "10s", throttle: Throttle | None = None) -> None:
        super().__init__(after)
        self.delay = duration_ms(after, "Retry's after")
        self.throttle = throttle and require_throttle(throttle, "Retry's throttle")


class Fail(Exception):
    """Raise it to fail the step now, skipping the retries that are left."""


class StepTimeout(BaseException):
    """Raised inside a step that is past its timeout. `except Exception` does not catch it."""
