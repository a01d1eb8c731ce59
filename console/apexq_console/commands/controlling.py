"""Commands that change jobs, triggers and queues."""

from typing import Any

import click

from apexq import App, NotFound
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import job_json, json_option, print_json, say
from apexq_console.commands.reading import print_jobs
from apexq_console.commands.submitting import watch_option
from apexq_console.commands.watching import follow
from apexq_console.loading import pass_app


@click.command()
@click.argument("id_or_name")
@pass_app
def abort(app: App, id_or_name: str) -> None:
    """Abort a job, or delete a trigger."""
    app.abort(id_or_name)
    try:
        job = app.jobs.get(id_or_name)
        say(f"{job.name} is", words.job_outcome(job))
    except NotFound:
        _say_state(app, id_or_name)


@click.command()
@click.argument("job_id")
@watch_option
@pass_app
def retry(app: App, job_id: str, watch: bool) -> None:
    """Run a failed job again; of a batch, only what failed."""
    app.jobs.retry(job_id)
    say(f"Retrying {job_id}")
    if watch:
        follow(app, job_id)


def _switch(name: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @click.argument("trigger", required=False)
    @click.option("--queue", help="A queue instead of a trigger.")
    @click.option("--job", metavar="NAME", help="All jobs of that name.")
    @click.option("--all", "everything", is_flag=True, help="All queues.")
    @pass_app
    def switch(
        app: App, trigger: str | None, queue: str | None, job: str | None, everything: bool
    ) -> None:
        if sum(map(bool, (trigger, queue, job, everything))) != 1:
            raise click.UsageError("Give exactly one of a trigger, --queue, --job and --all.")
        if trigger:
            getattr(app.triggers, name)(trigger)
            _say_state(app, trigger)
        else:
            getattr(app, name)(queue, job=job)
            say(f"{name.capitalize()}d {queue or job or 'all queues'}")

    return switch


pause = _switch("pause", "Stop a trigger from firing, or a queue or job from starting steps.")
resume = _switch("resume", "Undo a pause. A trigger does not fire for the times that passed.")


@click.command()
@click.argument("trigger")
@options.timing
@pass_app
def reschedule(app: App, /, trigger: str, zone: str | None, **timing: Any) -> None:
    """Give a trigger a new timing."""
    app.triggers.reschedule(trigger, options.when(**timing), zone)
    _say_state(app, trigger)


@click.command()
@click.option("--front", metavar="JOB_ID", help="Move this batch to the front.")
@click.option("--end", metavar="JOB_ID", help="Move it to the end.")
@click.option("--before", nargs=2, metavar="JOB_ID OTHER", help="Move it before another.")
@click.option("--after", nargs=2, metavar="JOB_ID OTHER", help="Move it after another.")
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
@click.option("--older-than", required=True, metavar="DURATION", help="Such as 1d.")
@pass_app
def purge(app: App, older_than: str) -> None:
    """Delete the records of jobs that ended that long ago."""
    say(f"Purged {words.plural(app.jobs.purge(older_than=older_than), 'job')}")


def _say_state(app: App, id_or_name: str) -> None:
    trigger = app.triggers.get(id_or_name)
    will_fire = trigger.next_fire_time and not trigger.state.is_paused
    next_fire = f"and next fires at {words.clock_time(trigger.next_fire_time)}" if will_fire else ""
    say(f"{trigger.name} is", words.trigger_state(trigger.state), next_fire)
