"""Options that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from datetime import time as time_of_day
from typing import Any, TypeVar, cast, get_args

import click

from apexq import App, Cron, FixedDelay, FixedRate, JobStatus
from apexq.client.search import Filters
from apexq.schedules.cron import Dialect
from apexq.schedules.timings import When
from apexq_console.typed_values import past_moment

F = TypeVar("F", bound=Callable[..., Any])


def time(text: str) -> datetime:
    """As an option's type. Click shows the function's name in the help."""
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text.strip())).tzinfo:
            return moment
    raise click.BadParameter(
        f"{text!r}; expected a time with its offset, such as 2030-01-31T02:00+01:00."
    )


dialect = click.option(
    "--dialect",
    type=click.Choice(get_args(Dialect)),
    default="salesforce",
    show_default=True,
    help="How to read the cron expression. Use unix for five fields.",
)
zone = click.option("--zone", help="An IANA time zone, such as Europe/Paris.")


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


placement = _together(
    click.option("--priority", type=int, help="From -100 to 100. The highest starts first."),
    click.option("--tenant", help="Whose job it is. Tenants take turns."),
    click.option("--queue", help="A queue to use in place of the job's own."),
    click.option(
        "--expires",
        metavar="DURATION",
        help="Abort the job if it has not started within this time.",
    ),
    click.option(
        "--tag", "tags", multiple=True, help="A label to find the job by. Its children inherit it."
    ),
)
filters = _together(
    click.option(
        "--status",
        multiple=True,
        type=click.Choice([*map(str, JobStatus)], False),
        help="Only jobs with this status.",
    ),
    click.option("--ok/--not-ok", default=None, help="Only ended jobs that were ok, or were not."),
    click.option("--name", help="Only jobs with this name."),
    click.option("--tag", help="Only jobs with this tag."),
    click.option("--tenant", help="Only jobs of this tenant."),
    click.option("--queue", help="Only jobs in this queue."),
    click.option("--error-type", help="Only jobs with this error, such as TimeoutError."),
    click.option("--trigger", help="Only jobs of the trigger with this id or name."),
    click.option("--parent", "parent_id", metavar="JOB_ID", help="Only the children of this job."),
    click.option(
        "--since", help="Only jobs created since then. Give a date, a time, or an age such as 2h."
    ),
    click.option("--until", help="Only jobs created up to then. Write it like --since."),
)
finish_within = click.option(
    "--finish-within",
    metavar="DURATION",
    help="Tell the error handlers if a fire time has no ok run this long afterwards.",
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
timing = _together(
    click.option("--cron", metavar="EXPRESSION", help="Fire at the times of this cron expression."),
    dialect,
    click.option("--fixed-rate", metavar="DURATION", help="Fire at this interval."),
    click.option("--fixed-delay", metavar="DURATION", help="Fire this long after each run ends."),
    click.option("--at", type=time, help="Fire once, at this time."),
    zone,
)
start_at = click.option("--start-at", type=time, help="Do not fire before this time.")
end_at = click.option("--end-at", type=time, help="Do not fire after this time.")
OVERLAP_HELP = "What to do if a fire time comes while the last run is still open."
MISFIRE_HELP = "What to do about the fire times that passed while no beat was running."


def count(default: int) -> Callable[[F], F]:
    counts = click.IntRange(1, 10**6)
    return click.option(
        "--count", "-n", type=counts, default=default, show_default=True, help="The most to list."
    )


def read_filters(app: App, given: dict[str, Any]) -> Filters:
    chosen = {name: value for name, value in given.items() if value not in (None, ())}
    if "trigger" in chosen:
        trigger = app.triggers.get(named := chosen.pop("trigger"))
        chosen["trigger_id" if named == trigger.id else "trigger"] = named
    for name, edge in (("since", time_of_day.min), ("until", time_of_day.max)):
        if name in chosen:
            chosen[name] = past_moment(
                chosen[name], f"--{name}", app.settings.timezone, app.now(), edge
            )
    return cast(Filters, chosen)


def when(
    cron: str | None,
    dialect: Dialect,
    fixed_rate: str | None,
    fixed_delay: str | None,
    at: datetime | None,
) -> When:
    if [cron, fixed_rate, fixed_delay, at].count(None) == 3:
        if cron is not None:
            return Cron(cron, dialect=dialect)
        if fixed_rate is not None:
            return FixedRate(fixed_rate)
        return at or FixedDelay(str(fixed_delay))
    raise click.UsageError("Give exactly one of --cron, --fixed-rate, --fixed-delay and --at.")
