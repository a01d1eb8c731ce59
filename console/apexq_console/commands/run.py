"""`apexq run`: one job and its children, in this terminal and on a private Redis."""

import logging
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from pydantic import ValidationError
from pydantic_core import to_json

from apexq import App, InvalidJob, Job, JobRecord, NotFound
from apexq.client.producer import Producer
from apexq.integrations.tracing import STEP_LOGGER
from apexq.jobs.values import explain
from apexq.store import Connection, Store, copying
from apexq.times import SECOND
from apexq_console import words
from apexq_console.commands import services
from apexq_console.commands.output import Cell, inert, print_table, say
from apexq_console.loading import Target, pass_target
from apexq_console.typed_values import build_job, rebuild_job, signal_value

if TYPE_CHECKING:
    from apexq_testkit.local_run import LocalRun


@click.command()
@click.argument("arguments", nargs=-1, metavar="[JOB] [FIELD=VALUE]...")
@click.option("--like", metavar="JOB_ID", help="Run a copy of this stored job.")
@click.option("--chunk", type=click.IntRange(1), help="With --like, run only that failed chunk.")
@click.option("--pdb", "post_mortem", is_flag=True, help="Open the debugger at an exception.")
@click.option(
    "--signal",
    "signals",
    metavar="NAME=JSON",
    multiple=True,
    help="Send this signal, for a WaitFor to find.",
)
@click.option(
    "--max-steps",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="Stop after this many steps. Chunks that succeed do not count.",
)
@services.log_level
@pass_target
def run(
    target: Target,
    arguments: tuple[str, ...],
    like: str | None,
    chunk: int | None,
    post_mortem: bool,
    signals: tuple[str, ...],
    max_steps: int,
    loglevel: str,
) -> None:
    """Run a job and its children in this process, on a private Redis.

    Write JOB and each FIELD=VALUE as for `apexq enqueue`. It exits 0 only if every job is ok. The
    jobs' other effects, such as their writes to your database, are real.

    `breakpoint()` works, no step times out, and delays are skipped. CPU and memory limits are
    checked only at a checkpoint and at a step's end. --pdb opens after the step's transaction has
    rolled back.

    --like takes the stored job's fields, tenant and headers. It does not take its fire time, its
    checkpoint or the results of an earlier stage. --chunk runs only `execute`.

    It really waits for throttles, but does not share them with workers. A WaitFor that gets no
    --signal times out at once, or stays Holding if it has no timeout.

    A job that is submitted on import or by a subprocess does not run, and never reaches the app's
    Redis.
    """
    # These import Celery and the workers' code, which would slow down every other command.
    from apexq_console.commands.run_steps import follow_steps
    from apexq_testkit.local_run import local_run

    if chunk and not like:
        raise click.UsageError("--chunk was given without --like; expected both.")
    values = {name: signal_value(text) for name, text in _pairs(signals, "NAME=JSON").items()}
    logging.getLogger("apexq.store").setLevel(logging.ERROR)  # the private Redis need not be safe

    with local_run(lambda: target.app) as local, ExitStack() as narrowed:
        app = local.app
        original = _read_original(app, like, chunk) if like else None
        job = _job(app, arguments, original)
        records = _records(app, original, chunk) if original and chunk else None
        _log_to_the_terminal(loglevel)
        for name, value in values.items():
            app.signal(name, value)
        if chunk and records:
            narrowed.enter_context(local.only_chunk(job, chunk, records))
        local.submit(job, original.job if original else None)
        has_ended = follow_steps(local, max_steps, post_mortem)
        is_ok = _sum_up(local) and has_ended
    raise SystemExit(0 if is_ok else 1)


class _Original(NamedTuple):
    job: JobRecord
    fields: str
    records: str  # of the chunk, if one was asked for


def _read_original(app: App, job_id: str, chunk: int | None) -> _Original:
    """This is the run's only use of the app's own Redis."""
    address, settings = app.configured_address, app.settings
    connection = Connection(app.name, address, settings.redis_timeout / SECOND, settings.limits)
    if not copying.holds_app(connection):  # any script would give an empty Redis its first keys
        raise NotFound(
            f"There is no job {job_id!r}, because Redis at {address} holds no app named "
            f"{app.name!r}. Check redis_url."
        )
    real = Producer(app.name, settings, ())
    real.store = Store(connection)
    job = real.jobs.get(job_id)
    records = real.inspection.failed_chunk(job.id, chunk).records if chunk else []
    return _Original(job, real.store.jobs.stored_args(job.id), to_json(records).decode())


def _job(app: App, arguments: tuple[str, ...], original: _Original | None) -> Job:
    name = arguments[0] if arguments and "=" not in arguments[0] else None
    typed = _pairs(arguments[1:] if name else arguments, "FIELD=VALUE")
    if original:
        stored = original.job
        definition = app.registry.named(name or stored.name)
        if definition.name != stored.name:
            raise click.UsageError(f"{stored.id} is a {stored.name}; expected a {name}.")
        return rebuild_job(definition, original.fields, typed)
    if not name:
        raise click.UsageError("Name a job to run, or give the id of a stored one with --like.")
    return build_job(app.registry.named(name), typed)


def _pairs(given: tuple[str, ...], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not equals or name in pairs:  # the value is left out, since it may be a secret
            raise click.UsageError(f"Got {name!r}; expected {form}, once for each name.")
        pairs[name] = value
    return pairs


def _records(app: App, original: _Original, chunk: int) -> list[Any]:
    batch = original.job
    try:
        return app.registry.named(batch.name).records.load(original.records)
    except ValidationError as error:
        raise InvalidJob(
            f"The records of chunk {chunk:,} no longer fit {batch.name}. {explain(error)}"
        ) from None


class _InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "  " + inert(super().format(record)).replace("\n", "\n    ")


def _log_to_the_terminal(level: str) -> None:
    """It replaces the app's own handlers of the root logger, as a Celery worker does."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_InertFormatter("%(levelname)s %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.getLogger(STEP_LOGGER).disabled = True  # the command reports each step itself


def _sum_up(local: "LocalRun") -> bool:
    """True if every job is ok."""
    app = local.app
    jobs, now = list(app.jobs.list())[::-1], app.now()

    def row(job: JobRecord) -> list[Cell]:
        counts = words.preview(job.counts, 200) if job.counts else None
        # Most other reasons for a wait speak of workers and beats, of which there are none here.
        news = words.what_happened(job, now) if job.ended else None
        if job.held_for == "signal" and job.wait:
            news = f"It waits for --signal {job.wait.limit}=JSON."
        return [job.name, words.job_outcome(job), counts, news]

    say()
    print_table(["", "", "", ""], map(row, jobs))
    for trigger in app.triggers.list():
        say(f"The trigger {trigger.name!r} was made, but {trigger.job_name} was not run for it.")
    if strays := local.count_strays():
        say(f"Not run: {words.plural(strays, 'job')} submitted on import or by a subprocess.")
    for task in local.celery_tasks:
        say(f"The Celery task {task.name} was not sent.")
    return all(job.ok for job in jobs)
