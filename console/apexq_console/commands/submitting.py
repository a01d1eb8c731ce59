"""Commands that submit work. Each prints the new id."""

from contextlib import suppress
from datetime import datetime
from typing import Any, cast, get_args

import click

from apexq import App, Batchable, Job, NotFound
from apexq.settings.schema import Misfire, Overlap
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import say
from apexq_console.commands.watching import follow
from apexq_console.loading import pass_app
from apexq_console.typed_values import build_job, past_range, signal_value

job_argument = click.argument("job")
fields_argument = click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
delay_option = click.option(
    "--delay", metavar="DURATION", help="Start it after this time, such as 90s or 5m."
)
watch_option = click.option(
    "--watch", is_flag=True, help="Follow the job to its end, and exit 0 only if it is ok."
)


@click.command()
@job_argument
@fields_argument
@delay_option
@click.option("--unique-key", help="Only one job of this name and key waits at a time.")
@click.option(
    "--on-duplicate",
    type=click.Choice(["raise", "ignore", "replace"]),
    default="raise",
    help="What to do if another job holds the unique key. The default is to fail.",
)
@click.option(
    "--max-delay",
    metavar="DURATION",
    help="The longest that --on-duplicate replace may postpone the job.",
)
@options.placement
@watch_option
@pass_app
def enqueue(app: App, /, job: str, fields: tuple[str, ...], watch: bool, **how: Any) -> None:
    """Submit a job, and print its id.

    JOB is the job's name. Give each field as FIELD=VALUE. Write a list or an object as JSON, as in
    `ids='[1, 2]'`.
    """
    _report(app, app.enqueue(_job(app, job, fields), **how), watch)


@click.command()
@job_argument
@fields_argument
@click.option("--scope", type=int, help="The number of records in a chunk.")
@click.option("--concurrency", type=int, help="How many chunks may run at once.")
@delay_option
@options.placement
@watch_option
@pass_app
def batch(app: App, /, job: str, fields: tuple[str, ...], watch: bool, **how: Any) -> None:
    """Submit a batch, and print its id.

    Write JOB and each FIELD=VALUE as for `apexq enqueue`.
    """
    _report(app, app.execute_batch(cast(Batchable[Any], _job(app, job, fields)), **how), watch)


@click.command()
@click.argument("name")
@job_argument
@fields_argument
@options.timing
@options.placement
@options.start_at
@options.end_at
@click.option(
    "--overlap",
    type=click.Choice(get_args(Overlap)),
    default="wait",
    show_default=True,
    help=options.OVERLAP_HELP,
)
@click.option(
    "--misfire",
    type=click.Choice(get_args(Misfire)),
    default="once",
    show_default=True,
    help=options.MISFIRE_HELP,
)
@options.finish_within
@click.option("--replace", is_flag=True, help="Replace a trigger of that name.")
@pass_app
def schedule(app: App, /, name: str, job: str, fields: tuple[str, ...], **how: Any) -> None:
    """Make a trigger called NAME that runs JOB, and print its id.

    Write JOB and each FIELD=VALUE as for `apexq enqueue`. Give exactly one of --cron, --fixed-rate,
    --fixed-delay and --at.
    """
    timing = (how.pop(key) for key in ("cron", "dialect", "fixed_rate", "fixed_delay", "at"))
    when = options.when(*timing)
    click.echo(app.schedule(name, when, _job(app, job, fields), **how))


@click.command()
@click.argument("name")
@click.argument("value", default="")
@pass_app
def signal(app: App, name: str, value: str) -> None:
    """Send a signal, which releases the jobs that wait for NAME.

    VALUE is JSON. It exits 1 if the signal was sent before, in which case the first value stands.
    """
    if not app.signal(name, signal_value(value)):
        raise click.ClickException(words.signal_notice(name, False))
    say(words.signal_notice(name, True))


@click.command()
@click.argument("target", metavar="TRIGGER_OR_JOB_ID")
@click.option("--for", "scheduled_for", type=options.time, help="The past time to run for.")
@watch_option
@pass_app
def run_now(app: App, target: str, scheduled_for: datetime | None, watch: bool) -> None:
    """Start an extra run of a trigger, or end a job's delay.

    TRIGGER_OR_JOB_ID is a trigger's id or name, or a job's id. For a job, it also ends the wait
    before a retry.
    """
    try:
        job_id = app.triggers.run_now(target, scheduled_for)
    except NotFound:
        if scheduled_for or not _is_job(app, target):
            raise
        if not app.jobs.run_now(job_id := target):
            raise click.ClickException(words.no_delay(app.jobs.get(job_id))) from None
    _report(app, job_id, watch)


@click.command()
@click.argument("trigger")
@click.option("--since", required=True, help="The first date or time, in the trigger's zone.")
@click.option("--until", default="", help="The last date or time, inclusive.  [default: now]")
@options.yes
@pass_app
def backfill(app: App, trigger: str, since: str, until: str, yes: bool) -> None:
    """Run a trigger for each past time that has no ok or open run.

    TRIGGER is its id or name. It lists the times, and asks before it runs them.
    """
    record = app.triggers.get(trigger)
    span = past_range(since, until, record.zone, app.now(), ("--since", "--until"))
    if not (times := app.triggers.backfill_times(trigger, *span)):
        return say(words.nothing_to_backfill(record, *span))
    for time in times:
        click.echo(f"{time:%a} {words.clock_time(time)}", err=True)
    if yes or click.confirm(f"Start {words.plural(len(times), 'run')}?", abort=True, err=True):
        click.echo("\n".join(app.triggers.backfill(trigger, *span)))
    return None


def _job(app: App, name: str, fields: tuple[str, ...]) -> Job:
    typed: dict[str, str] = {}
    for field in fields:
        key, equals, value = field.partition("=")
        if not equals or key in typed:
            raise click.UsageError(f"Got {field!r}; expected FIELD=VALUE, once for each field.")
        typed[key] = value
    return build_job(app.registry.named(name), typed)


def _is_job(app: App, job_id: str) -> bool:
    with suppress(NotFound):
        return bool(app.jobs.get(job_id))
    return False


def _report(app: App, job_id: str, watch: bool) -> None:
    click.echo(job_id)
    if watch:
        follow(app, job_id)
