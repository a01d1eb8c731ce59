"""The errors that apexq raises."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches


class ApexqError(Exception):
    """The base of apexq's errors. Each error's message says what to do."""


class CronError(ApexqError, ValueError):
    """A cron expression, a time zone or another timing cannot be used."""


class InvalidJob(ApexqError, ValueError):
    """A job, one of its fields or records, or an option cannot be accepted."""


class InvalidSettings(ApexqError, ValueError):
    """A setting or a settings file cannot be used."""


class InvalidState(ApexqError):
    """The call does not apply to the job, trigger or step as it is now."""


class NotFound(ApexqError, LookupError):
    """No job, trigger, queue or throttle has that id or name."""


class DuplicateName(ApexqError):
    """A live trigger, a job, a throttle or a database already has that name."""


class DuplicateJob(ApexqError):
    """Another job of the same name holds the unique key.

    Attributes:
        job_id: The id of that other job.
    """

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class LimitExceeded(ApexqError):
    """A limit other than the daily quota refused the call, or Redis is too full."""


class QuotaExceeded(ApexqError):
    """The daily quota of the app, or of the job's tenant, has no room.

    Attributes:
        retry_at: The earliest time at which there may be room. Work that is already waiting may
            take that room first. It is `None` if the submit could never fit.
    """

    def __init__(self, message: str, retry_at: datetime | None = None) -> None:
        super().__init__(message)
        self.retry_at = retry_at


class StoreUnavailable(ApexqError):
    """Redis did not answer in time, or its replicas did not confirm a write.

    The call may or may not have taken effect. Look up `ids` to find out, or submit with your own
    `job_id`, which is safe to repeat.

    Attributes:
        ids: The ids of the jobs and triggers that may have been made.
    """

    def __init__(self, message: str, ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)


class UpgradePending(StoreUnavailable):
    """The store is closed, because it is waiting for an upgrade or is being rebuilt."""


class ScriptFailed(ApexqError):
    """One of apexq's scripts raised an error in Redis. The message names its file and line."""


class UnsuitableStore(ApexqError):
    """Redis answered, but it refuses this client or cannot keep apexq's guarantees."""


class WaitTimeout(ApexqError, TimeoutError):
    """`app.jobs.wait` ran out of time. The job itself goes on."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, naming the nearest known word if one is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(word[:100].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
