"""Signals, and the job that waits for one."""

from typing import Any

from apexq import names
from apexq.errors import ApexqError, InvalidJob
from apexq.jobs.definitions import STANDARD_QUEUES, JobSpec
from apexq.jobs.kinds import JobRef
from apexq.jobs.values import json_of, plain_json, result_json
from apexq.records import JobType
from apexq.times import Duration, duration_ms, format_duration

_MOST_BYTES = 2**16
_VALUES = plain_json("The signal's value", "A signal's value")
_NO_DEFAULT: Any = object()


class SignalTimeout(ApexqError):
    """The `error_type` of a `WaitFor` whose signal did not come in time. It is never raised."""


class WaitFor(JobRef):
    """A stage of a chain that waits for `app.signal`. Its result is the signal's value.

    It takes no worker and no quota. Pausing its tenant or queue stops neither it nor its timeout.
    It cannot be scheduled.

    Args:
        signal: The signal's name.
        timeout: How long to wait, from the end of the stage before. The job then fails with
            `SignalTimeout`. By default it waits for ever.
        default: A result to complete with at the timeout, in place of failing.

    Raises:
        InvalidJob: An argument is not valid, or there is a `default` without a `timeout`.
    """

    spec: JobSpec

    def __init__(
        self, signal: str, *, timeout: Duration | None = None, default: object = _NO_DEFAULT
    ) -> None:
        args: dict[str, object] = {"signal": signal_name(signal)}
        queue = STANDARD_QUEUES[JobType.QUEUEABLE]
        self.spec = JobSpec(
            name="WaitFor", type=str(JobType.WAIT_FOR), queue=queue, free=True, signal=signal
        )
        if timeout is not None:
            self.spec["timeout"] = duration_ms(timeout, "timeout")
            args["timeout"] = format_duration(self.spec["timeout"])
        if default is not _NO_DEFAULT:
            if timeout is None:
                raise InvalidJob("default was given without a timeout, so it would never be used.")
            self.spec["fallback"], args["default"] = signal_json(default), default
        super().__init__("WaitFor", args)


def signal_name(name: str) -> str:
    return names.label(name, "A signal's name")


def signal_json(value: object) -> str:
    text = result_json(json_of(_VALUES.dump(value)))
    if (size := len(text.encode())) > _MOST_BYTES:
        raise InvalidJob(
            f"The signal's value takes {size:,} bytes; expected at most {_MOST_BYTES:,}. "
            f"Keep the data in your database or a file store, and pass its id."
        )
    return text
