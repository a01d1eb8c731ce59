"""The errors that apexq raises."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches


class ApexqError(Exception):
    """The base of every error that apexq raises."""


class CronError(ApexqError, ValueError):
    """A cron expression, time zone or other timing that cannot be used."""


class InvalidJob(ApexqError, ValueError):
    """A job, field, record or option that cannot be accepted."""


class InvalidSettings(ApexqError, ValueError):
    """A setting, or an apexq.toml, that cannot be used."""


class InvalidState(ApexqError):
    """The job or trigger exists, but the call does not apply to it as it is now."""


class NotFound(ApexqError, LookupError):
    """No job, trigger or queue has that id or name."""


class DuplicateName(ApexqError):
    """A live trigger, or a registered job, already has that name."""


class DuplicateJob(ApexqError):
    """A job with the same name and unique key exists; `job_id` is that twin."""

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class LimitExceeded(ApexqError):
    """A limit other than the daily quota refused the call."""


class QuotaExceeded(ApexqError):
    """The daily quota has no room; `retry_at` is when it will, or None if it never can."""

    def __init__(self, message: str, retry_at: datetime | None = None) -> None:
        super().__init__(message)
        self.retry_at = retry_at


class StoreUnavailable(ApexqError):
    """Redis did not answer. The outcome is unknown: look up `ids`, or submit them again."""

    def __init__(self, message: str, ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)


class UpgradePending(StoreUnavailable):
    """The store is closed, because it is waiting for an upgrade or is being rebuilt."""


class ScriptFailed(ApexqError):
    """One of apexq's scripts raised an error in Redis. The message names its file and line."""


class UnsuitableStore(ApexqError):
    """Redis answered, but apexq cannot use it or keep its promises on it."""


class WaitTimeout(ApexqError, TimeoutError):
    """`jobs.wait` ran out of time. The job itself goes on."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, naming the nearest known word if one is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(word[:100].casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
