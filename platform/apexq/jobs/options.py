"""The options of the decorators that define a job. `definitions.py` checks their values."""

from collections.abc import Sequence
from typing import TypedDict

from apexq.jobs.throttles import Throttle
from apexq.times import Duration


class JobOptions(TypedDict, total=False):
    """Options for any kind of job."""

    name: str
    """The name under which the job is stored. The default is the name of the class or function.

    It has 1 to 100 letters, digits, `_`, `.` or `-`. If you rename a class, give it its old name
    here, so that workers still recognize the jobs that are waiting.
    """
    queue: str
    """The queue in which the job waits for a worker.

    The default is `"batch"` for a `Batchable`, and `"schedulable"` for a `Schedulable` or a
    scheduled function. For any other job it is `"queueable"`.
    """
    retries: int
    """How many times a step that has failed is tried again. The default is 0.

    A step does not use up a retry when it raises `Retry`, or when its worker is lost.
    """
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    """The exceptions that are worth a retry. The default is all of them.

    Include `StepTimeout` to retry timeouts too. An exception group is retried if each exception in
    it would be.
    """
    backoff: Duration
    """The wait before the first retry, which doubles with each retry. The default is `"5s"`.

    Each wait varies at random by a quarter either way.
    """
    max_backoff: Duration
    """The longest wait before a retry.

    By default the wait stops doubling at an hour, or at `backoff` if that is longer.
    """
    expires: Duration
    """Abort the job if it has not started within this time, or is still being retried by then.

    The time counts from when the job could first run. So a delay, an earlier stage of its chain or
    an open run of its trigger does not use it up.

    It never stops a running step, and does not apply after `app.jobs.retry`. By default a job never
    expires.
    """
    timeout: Duration | float
    """How long each attempt at a step may run. The default is `"10m"`, and the most is a year.

    When the time is up, `StepTimeout` is raised inside the step.
    """
    cpu_limit: Duration | float
    """The CPU time that each step may use. By default there is no limit.

    A step that passes it gets `StepLimitExceeded`. The CPU time of a subprocess counts once that
    has ended. A worker with `--threads` cannot run the job.
    """
    memory_limit: str | int
    """The memory that each step may add to its process. By default there is no limit.

    Give a size such as `"512MB"` or `"2GiB"`, or a number of bytes. The least is 1 MB.

    A step that passes the limit gets `StepLimitExceeded`. At twice the limit, its process is ended
    at once. The memory of a subprocess does not count. A worker with `--threads` cannot run the
    job.
    """
    burst: bool
    """Whether a worker may take up to 64 of the job's steps at once, and save them together.

    A burst is faster, but a crash can then rerun several steps that had finished. By default, a job
    runs in bursts while its steps take under a quarter of a millisecond. True means always, and
    False means never. A job with a throttle never runs in bursts.

    If one step of a burst turns out slow, the steps before it are saved. Those after it return to
    the queue. Both happen within 100 ms, unless the slow step holds the GIL.
    """
    stateful: bool
    """True keeps a step's changes to the job's fields for the job's later steps.

    By default, each step and `finalize` get the fields as they were submitted. If that drops a
    change, the record's `extended_status` says so.

    A stateful batch must run one chunk at a time. A stateful job's `finalize` gets the fields as
    the last attempt left them, even if that attempt failed. A private attribute never reaches the
    next step.
    """
    priority: int
    """The job's priority unless a submit gives another, from -100 to 100."""
    tenant_field: str
    """The name of the field or parameter that holds the job's tenant.

    Its value is text, an integer or a UUID. `None` or empty text names no tenant. The field may not
    be hidden with `repr=False`.
    """
    throttle: Throttle | Sequence[Throttle]
    """A `Throttle`, or a list of them, that each of the job's steps must pass."""


class BatchOptions(JobOptions, total=False):
    """Options for a batch, besides those for any job."""

    scope: int
    """For a batch, the number of records in a chunk. The default is 200."""
    concurrency: int
    """For a batch, how many chunks may run at once. The default is 1, and the most is 1,000."""
    start_timeout: Duration | float
    """For a batch, the timeout of `start`. The default is its `timeout`."""
