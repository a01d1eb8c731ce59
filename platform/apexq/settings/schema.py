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
    daily_executions: LimitOrZero = Field(
        default_factory=lambda limits: max(250_000, 200 * limits.get("user_licenses", 0))
    )
    tenant_daily_executions: LimitOrZero = "unlimited"
    kept_for_schedules: int = Field(default=10, ge=0, le=100)
    scheduled_jobs: LimitOrZero = 100
    active_batches: Limit = 5
    holding_batches: LimitOrZero = 100
    batch_records: Limit = 50_000_000
    batch_bytes: Limit = 2**30
    job_bytes: Limit = 2**20
    redis_bytes: Limit = "unlimited"
    transaction_calls: Limit = 10_000
    sub_hourly_cron: bool = True


class Retention(Section):
    ok_jobs: Hours = "7d"
    failed_jobs: Hours = "30d"
    triggers: Hours = "30d"
    signals: Hours = "30d"
    max_jobs: int = Field(default=100_000, ge=0, le=10**9)


class ScheduleEntry(Section):
    """A declared schedule, or the part of one that overrides a decorator."""

    job: str | None = None
    args: dict[str, Any] = {}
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
    concurrency: Limit = "unlimited"
    per_tenant: bool = False


class Settings(Section):
    redis_url: SecretStr | None = None
    redis_timeout: Seconds = "5s"
    confirm_replicas: int | None = Field(default=None, ge=0, le=100)
    sentinel_master: str | None = None
    sentinel_password: SecretStr | None = None
    timezone: Zone = "UTC"
    lease: Seconds = "15s"
    heartbeat_file: Path | None = None
    schedules_enabled: bool = True
    limits: Limits = Limits()
    retention: Retention = Retention()
    schedules: dict[str, ScheduleEntry] = {}
    throttles: dict[str, ThrottleEntry] = {}
    queues: Annotated[list[QueueName], BeforeValidator(_split_at_commas)] = []
