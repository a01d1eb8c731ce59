"""Options that several commands share."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar, get_args

import click

from apexq import Cron, FixedDelay, FixedRate
from apexq.cron import Dialect
from apexq.timing import When

F = TypeVar("F", bound=Callable[..., Any])


class Moment(click.ParamType[datetime]):
    name = "time"

    def convert(self, value: Any, param: Any, ctx: Any) -> datetime:
        try:
            moment = datetime.fromisoformat(value.strip())
        except ValueError:
            moment = None
        if moment is None or moment.tzinfo is None:
            self.fail(
                f"{value!r}; expected a time with its offset, such as 2030-01-31T02:00+01:00."
            )
        return moment


dialect = click.option(
    "--dialect", type=click.Choice(get_args(Dialect)), default="salesforce", show_default=True
)
zone = click.option("--zone", help="An IANA time zone, such as Europe/Paris.")


def timing(command: F) -> F:
    options = [
        click.option("--cron", metavar="EXPRESSION"),
        dialect,
        click.option("--fixed-rate", metavar="DURATION"),
        click.option("--fixed-delay", metavar="DURATION"),
        click.option("--at", type=Moment(), help="Once, at this time."),
        zone,
    ]
    for option in reversed(options):
        command = option(command)
    return command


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
