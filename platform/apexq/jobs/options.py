"""The options of the decorators that define a job. `definitions.py` checks their values."""

from collections.abc import Sequence
from typing import TypedDict

from apexq.jobs.throttles import Throttle
from apexq.times import Duration


class JobOptions(TypedDict, total=False):
    name: str
    queue: str
    retries: int
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    backoff: Duration
    max_backoff: Duration
    expires: Duration
    timeout: Duration | float
    cpu_limit: Duration | float
    memory_limit: str | int
    burst: bool
    stateful: bool
    priority: int
    tenant_field: str
    throttle: Throttle | Sequence[Throttle]


class BatchOptions(JobOptions, total=False):
    scope: int
    concurrency: int
    start_timeout: Duration | float
