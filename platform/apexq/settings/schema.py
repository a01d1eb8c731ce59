"""What can be configured. `sources.py` reads it from the file, the environment and keywords."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from apexq import names
from apexq.errors import InvalidSettings
from apexq.schedules.cron import Dialect
from apexq.times import HOUR, SECOND, Duration, duration_ms, find_zone, format_duration, parse_rate

Overlap = Literal["wait", "skip", "allow"]
Misfire = Literal["once", "skip", "all"]

TIMING_KEYS = ("cron", "fixed_rate", "fixed_delay", "every_minutes", "hourly", "hour_of_day")


def _known_zone(name: str) -> str:
    find_zone(name)
    return name


def _at_least(shortest: int) -> AfterValidator:
    def to_milliseconds(value: Duration) -> int:
        length = duration_ms(value, "it", InvalidSettings)
        if length < shortest:
            raise InvalidSettings(
                f"it is {value!r}; expected at least {format_duration(shortest)}."
            )
        return length

    return AfterValidator(to_milliseconds)


def _limit(lowest: int) -> AfterValidator:
    def to_number(value: object) -> int | None:
        if value == "unlimited":
            return None
        text = str(value).strip().replace("_", "")
        if not (text.isascii() and text.isdigit() and lowest <= int(text) < 10**14):
            raise InvalidSettings(f"it is {value!r}; expected {lowest} or more, or 'unlimited'.")
        return int(text)

    return AfterValidator(to_number)


def _rate(value: object) -> object:
    if value in (None, "unlimited"):
        return None
    parse_rate(value, "it", InvalidSettings)
    return value


def _split_at_commas(value: object) -> object:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


QueueName = Annotated[str, AfterValidator(lambda name: names.identifier(name, "it"))]
Zone = Annotated[str, AfterValidator(_known_zone)]
# These take text and hold a number: milliseconds, or a limit that is None once lifted.
Seconds = Annotated[Any, _at_least(SECOND)]
Hours = Annotated[Any, _at_least(HOUR)]
Limit = Annotated[Any, _limit(1)]
LimitOrZero = Annotated[Any, _limit(0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


class Limits(Section):
    user_licenses: int = Field(default=0, ge=0, le=10**9)
    """Raises the default of `daily_executions` to 200 for each licence, as Salesforce does."""
    daily_executions: LimitOrZero = Field(
        default_factory=lambda limits: max(250_000, 200 * limits.get("user_licenses", 0))
    )
    """The daily quota: how many steps may start in any 24 hours.

    The default is 250,000, or 200 times `user_licenses` if that is more.
    """
    tenant_daily_executions: LimitOrZero = "unlimited"
    """The daily quota of each tenant whose plan does not set one."""
    kept_for_schedules: int = Field(default=10, ge=0, le=100)
    """The percent of the quota that only schedules may use, while any trigger is live."""
    scheduled_jobs: LimitOrZero = 100
    """How many triggers may be live. The entries of Celery's `beat_schedule` do not count."""
    active_batches: Limit = 5
    """How many batches may run at once."""
    holding_batches: LimitOrZero = 100
    """How many batches of one tenant may wait for a slot.

    A batch that a trigger fires, or that another job submits, is never refused.
    """
    batch_records: Limit = 50_000_000
    """How many records one batch may have."""
    batch_bytes: Limit = 2**30
    """The size of one batch's records as JSON."""
    job_bytes: Limit = 2**20
    """The size as JSON of a job's fields, of its result, or of a checkpoint."""
    redis_bytes: Limit = "unlimited"
    """The memory that Redis has. `"unlimited"` means that apexq goes by Redis's `maxmemory`.

    Set it if your provider hides `maxmemory`.
    """
    transaction_calls: Limit = 10_000
    """How many submits one step, transaction or chain may make.

    Unless this limit is lifted, their fields must also fit in 16 MiB.
    """
    sub_hourly_cron: bool = True
    """`false` allows only cron expressions with one second and one minute, as Salesforce does."""


class Retention(Section):
    ok_jobs: Hours = "7d"
    """How long a job that was ok is kept. It drops to an hour when Redis is over 70% full."""
    failed_jobs: Hours = "30d"
    """How long any other ended job is kept. Reports of damaged data are kept as long."""
    triggers: Hours = "30d"
    """How long an ended trigger is kept, with its runs."""
    signals: Hours = "30d"
    """How long a signal is kept, however full Redis is."""
    max_jobs: int = Field(default=100_000, ge=0, le=10**9)
    """The most jobs to keep that were ok, and the most to keep that were not.

    The jobs that ended in the last hour are always kept.
    """


class ScheduleEntry(Section):
    """A declared schedule, or the part of one that overrides a decorator."""

    job: str | None = None
    """The name of the job to run. Leave it out to override a decorator."""
    args: dict[str, Any] = {}
    """The job's fields. A field that you leave out gets its default anew at each run."""
    enabled: bool = True
    cron: str | None = None
    fixed_rate: Any = None
    fixed_delay: Any = None
    every_minutes: int | None = Field(None, ge=1, le=10**7)
    hourly: bool | None = None
    hour_of_day: int | None = Field(None, ge=0, le=23)
    initial_delay: Any = None
    dialect: Dialect = "salesforce"
    zone: Zone | None = None
    overlap: Overlap = "wait"
    misfire: Misfire = "once"
    finish_within: Any = None
    priority: int | None = Field(None, ge=-100, le=100)
    tenant: str | int | None = None
    queue: QueueName | None = None
    expires: Any = None
    tags: Annotated[list[str] | None, BeforeValidator(_split_at_commas)] = None


class ThrottleEntry(Section):
    """What overrides a Throttle in the code. A key that is left out overrides nothing."""

    rate: Annotated[Any, AfterValidator(_rate)] = None
    """The most starts in a window, such as `"10/s"`, or `"unlimited"`."""
    concurrency: Limit = "unlimited"
    """The most steps that may run at once, or `"unlimited"`."""
    per_tenant: bool = False
    """Whether each tenant has these limits to itself."""


class Settings(Section):
    redis_url: SecretStr | None = None
    """The URL of the Redis that holds the app.

    The default is `redis://127.0.0.1:6379/0`. For an adopted Celery app whose broker is Redis, it
    is that broker.

    A `rediss://` URL takes the parameters `ssl_ca_certs`, `ssl_certfile`, `ssl_keyfile`,
    `ssl_cert_reqs` and `ssl_check_hostname`. The parameter `credential_provider` needs kombu 5.6.1.
    """
    redis_timeout: Seconds = "5s"
    """How long a call keeps trying to reach Redis before it raises `StoreUnavailable`.

    The least is one second. A single try may take half of it.
    """
    confirm_replicas: int | None = Field(default=None, ge=0, le=100)
    """How many replicas must confirm each write. With 0, apexq never waits for one.

    By default, apexq waits if it sees that Redis has a replica.
    """
    sentinel_master: str | None = None
    """The name of the primary, for a `sentinel://` URL."""
    sentinel_password: SecretStr | None = None
    """The password of the Sentinels themselves. The one in the URL is Redis's."""
    timezone: Zone = "UTC"
    """The time zone of the schedules that name none."""
    lease: Seconds = "15s"
    """How long a worker may be silent before its steps go to another worker.

    The least is one second. Give all processes the same value.
    """
    heartbeat_file: Path | None = None
    """A file that a worker or a beat keeps fresh, for `apexq-probe`. By default there is none.

    `apexq-probe live` fails after one `lease` plus three times `redis_timeout`, which is 30 seconds
    by default.
    """
    schedules_enabled: bool = True
    """`false` turns off all declared schedules, and the entries of Celery's `beat_schedule`."""
    limits: Limits = Limits()
    """The app's limits."""
    retention: Retention = Retention()
    """How long records are kept."""
    schedules: dict[str, ScheduleEntry] = {}
    """Declared schedules, by name."""
    throttles: dict[str, ThrottleEntry] = {}
    """Overrides for the throttles in your code, by name."""
    queues: Annotated[list[QueueName], BeforeValidator(_split_at_commas)] = []
    """More queues for workers to read, besides those that jobs and declared schedules name.

    In a variable, separate them with commas.
    """
