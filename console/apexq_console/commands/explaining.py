"""`apexq cron`."""

from datetime import UTC, datetime

import click

from apexq import Cron
from apexq.schedules.cron import Dialect
from apexq.schedules.timings import timing_for, upcoming
from apexq.times import instant_ms
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import (
    json_option,
    print_json,
    print_table,
    say,
)


@click.command()
@click.argument("expression", nargs=-1, required=True)
@options.dialect
@options.zone
@options.count(5)
@json_option
def cron(
    expression: tuple[str, ...], dialect: Dialect, zone: str | None, count: int, as_json: bool
) -> None:
    """Explain a cron expression, and list its next fire times.

    Put EXPRESSION in quotes, so that the shell leaves it alone. This command needs no app.
    """
    timing = timing_for(Cron(" ".join(expression), dialect=dialect), zone, "UTC")
    times = upcoming(timing, timing.first(instant_ms(datetime.now(UTC), "now")), count)
    if as_json:
        return print_json({"description": timing.describe(), "zone": timing.zone, "next": times})
    say(f"{timing.describe()} ({timing.zone})")
    rows = ([f"{time:%a} {words.clock_time(time)}"] for time in times)
    return print_table([""], rows, "It will never fire.")
