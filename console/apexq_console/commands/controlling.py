"""Commands that change jobs, triggers and queues."""

from typing import Any, TypeGuard, get_args

import click

from apexq import App, NotFound, TriggerState
from apexq.client.search import Filters
from apexq.schedules.cron import Dialect
from apexq.settings.schema import Misfire, Overlap
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.bulk import act_on_all
from apexq_console.commands.listing import print_jobs
from apexq_console.commands.output import job_json, json_option, print_json, say
from apexq_console.commands.submitting import watch_option
from apexq_console.commands.watching import follow
from apexq_console.loading import pass_app


@click.command()
@click.argument("id_or_name", required=False)
@click.option("--stop", is_flag=True, help="Also interrupt the job's running step.")
@options.filters
@options.yes
@pass_app
def abort(app: App, /, id_or_name: str | None, stop: bool, yes: bool, **filters: Any) -> None:
    """Abort a job, delete a trigger, or abort many jobs.

    ID_OR_NAME is a job's id, or a trigger's id or name. Leave it out, and give filters, to abort
    every open job that matches them.
    """
    if _is_one(id_or_name, chosen := options.read_filters(app, filters)):
        _abort_one(app, id_or_name, stop)
    elif stop:
        raise click.UsageError("--stop came with filters; expected the id of one job.")
    else:
        act_on_all(app, "abort", chosen, yes)


def _abort_one(app: App, id_or_name: str, stop: bool) -> None:
    app.abort(id_or_name, stop=stop)
    try:
        job = app.jobs.get(id_or_name)
        say(f"{job.name} is", words.job_outcome(job))
    except NotFound:
        say(f"{app.triggers.get(id_or_name).name} is", words.trigger_state(TriggerState.DELETED))


@click.command()
@click.argument("job_id", required=False)
@options.filters
@options.yes
@watch_option
@pass_app
def retry(app: App, /, job_id: str | None, yes: bool, watch: bool, **filters: Any) -> None:
    """Retry a job that was not ok, or many such jobs.

    Give JOB_ID, or else filters. A batch runs only the chunks that failed or never ran, and then
    its finish.
    """
    if watch and not job_id:
        raise click.UsageError("--watch follows one job; give its id.")
    if not _is_one(job_id, chosen := options.read_filters(app, filters)):
        return act_on_all(app, "retry", chosen, yes)
    app.jobs.retry(job_id)
    say(f"Retrying {job_id}")
    return follow(app, job_id) if watch else None


def _is_one(target: str | None, filters: Filters) -> TypeGuard[str]:
    if (target is not None) == bool(filters):
        raise click.UsageError("Give an id, or at least one filter such as --tag, but not both.")
    return target is not None


def _switch(name: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @click.argument("trigger", required=False)
    @click.option("--queue", help="The steps of this queue.")
    @click.option("--job", metavar="NAME", help="The steps of all jobs with this name.")
    @click.option("--tenant", help="The steps of this tenant's jobs.")
    @click.option("--all", "everything", is_flag=True, help="The steps of all queues.")
    @pass_app
    def switch(app: App, /, trigger: str | None, everything: bool, **subject: str | None) -> None:
        named = [each for each in (trigger, *subject.values()) if each]
        if len(named) + everything != 1:
            raise click.UsageError(
                "Give exactly one of a trigger, --queue, --job, --tenant and --all."
            )
        if trigger:
            getattr(app.triggers, name)(trigger)
            _say_state(app, trigger)
        else:
            getattr(app, name)(**{kind: value for kind, value in subject.items() if value})
            say(f"{name.capitalize()}d {named[0] if named else 'all queues'}")

    return switch


pause = _switch("pause", "Keep TRIGGER from firing, or keep some steps from starting.")
resume = _switch("resume", "Undo a pause. TRIGGER does not fire for the times that have passed.")


@click.command()
@click.argument("trigger")
@options.timing
@options.start_at
@options.end_at
@click.option("--overlap", type=click.Choice(get_args(Overlap)), help=options.OVERLAP_HELP)
@click.option("--misfire", type=click.Choice(get_args(Misfire)), help=options.MISFIRE_HELP)
@options.finish_within
@pass_app
def reschedule(app: App, /, trigger: str, zone: str | None, dialect: Dialect, **given: Any) -> None:
    """Change a trigger's timing or options.

    TRIGGER is its id or name. Whatever you do not name stays as it is. `--finish-within none`
    removes its deadline.
    """
    timing = {name: given.pop(name) for name in ("cron", "fixed_rate", "fixed_delay", "at")}
    changes = {name: value for name, value in given.items() if value}
    if changes.get("finish_within") == "none":
        changes["finish_within"] = None
    keeps_timing = (zone or changes) and set(timing.values()) == {None}
    when = None if keeps_timing else options.when(dialect=dialect, **timing)
    app.triggers.reschedule(trigger, when, zone, **changes)
    _say_state(app, trigger)


@click.command()
@click.option("--front", metavar="JOB_ID", help="Move this batch to the front.")
@click.option("--end", metavar="JOB_ID", help="Move this batch to the end.")
@click.option("--before", nargs=2, metavar="JOB_ID OTHER", help="Move this batch before the other.")
@click.option("--after", nargs=2, metavar="JOB_ID OTHER", help="Move this batch after the other.")
@json_option
@pass_app
def flex(
    app: App,
    front: str | None,
    end: str | None,
    before: tuple[str, str] | None,
    after: tuple[str, str] | None,
    as_json: bool,
) -> None:
    """List, or reorder, the batches that wait for a slot."""
    if front:
        app.flex_queue.move_to_front(front)
    if end:
        app.flex_queue.move_to_end(end)
    if before:
        app.flex_queue.move_before(*before)
    if after:
        app.flex_queue.move_after(*after)
    if as_json:
        print_json([job_json(job) for job in app.flex_queue.list()])
    else:
        print_jobs(app.flex_queue.list(), app.now(), "The flex queue is empty.")


@click.command()
@click.option(
    "--older-than",
    required=True,
    metavar="DURATION",
    help="How long ago a job must have ended, such as 1d.",
)
@pass_app
def purge(app: App, older_than: str) -> None:
    """Delete the records of jobs that ended some time ago."""
    say(f"Purged {words.plural(app.jobs.purge(older_than=older_than), 'job')}")


def _say_state(app: App, id_or_name: str) -> None:
    trigger = app.triggers.get(id_or_name)
    will_fire = trigger.next_fire_time and not trigger.state.is_paused
    next_fire = f"and next fires at {words.clock_time(trigger.next_fire_time)}" if will_fire else ""
    say(f"{trigger.name} is", words.trigger_state(trigger.state), next_fire)
    if note := words.trigger_note(trigger, app.now()):
        say(note)
