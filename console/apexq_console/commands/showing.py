"""Commands that show one job, or one trigger."""

import time
from itertools import islice

import click

from apexq import App, JobError, JobRecord, NotFound, TriggerRecord
from apexq_console import words
from apexq_console.commands.listing import print_jobs
from apexq_console.commands.output import (
    job_json,
    json_option,
    print_facts,
    print_json,
    print_table,
    say,
)
from apexq_console.loading import pass_app

_SHOWN = 20


@click.command()
@click.argument("id_or_name")
@click.option(
    "--chunk", type=click.IntRange(1), help="Only that failed chunk, with all its records."
)
@json_option
@pass_app
def show(app: App, id_or_name: str, chunk: int | None, as_json: bool) -> None:
    """Show a job or a trigger.

    ID_OR_NAME is a job's id, or a trigger's id or name. For a job, it also shows its errors, its
    children and why it is waiting.
    """
    if chunk:
        error = app.inspection.failed_chunk(id_or_name, chunk)
        return print_json(error) if as_json else _show_error(error, is_whole=True)
    try:
        job = app.jobs.get(id_or_name)
    except NotFound:
        try:
            _show_trigger(app, app.triggers.get(id_or_name), as_json)
        except NotFound as error:
            raise NotFound(f"No job has that id, or its record has expired. {error}") from None
    else:
        _show_job(app, job, as_json)
    return None


def _show_job(app: App, job: JobRecord, as_json: bool) -> None:
    now = app.now()
    waiting = words.why_waiting(job, now)
    children = list(islice(app.jobs.list(parent_id=job.id), _SHOWN))
    retrying = app.inspection.last_failures(job.id)
    if as_json:
        more = {"waiting": waiting, "errors": app.jobs.errors(job.id), "retrying_after": retrying}
        return print_json(job_json(job) | more | {"children": [child.id for child in children]})
    print_facts(
        {
            "Job": f"{job.name} ({job.job_type}, queue {job.queue})",
            "Tenant": job.tenant,
            "Priority": job.priority or None,
            "Tags": ", ".join(job.tags),
            "Status": words.job_outcome(job),
            "Waiting": waiting,
            "Waits for": job.wait.job_id if job.wait else None,
            "Note": job.extended_status,
            "What to do": words.advice(job),
            "Arguments": words.preview(job.args),
            "Headers": words.preview(job.headers) if job.headers else None,
            "Chunks": words.fraction(words.amount_done(job)) if job.total_job_items else None,
            "Progress": words.fraction(job.progress),
            "Attempts": job.attempts,
            "Counts": words.preview(job.counts) if job.counts else None,
            "Result": None if job.result is None else words.preview(job.result),
            "Parent": job.parent_job_id,
            "Trigger": job.trigger_id,
            "Scheduled for": words.clock_time(job.scheduled_for),
            "Created": words.clock_time(job.created_at),
            "Expires": words.clock_time(job.expires_at),
            "Ended": words.clock_time(job.completed_at),
            "Took": words.took(job, now),
        }
    )
    if stages := app.inspection.chain(job.id).stages:
        say("\nIts chain")
        rows = (
            ["→" * each.is_own, words.stage_jobs(each), words.stage_progress(each)]
            for each in stages
        )
        print_table(["", "", ""], rows)
    log = app.inspection.log(job.id, 0)
    if lines := log.lines[-5:]:
        part = f": the last {len(lines)} lines of {log.total:,}" if log.total > len(lines) else ""
        say(f"\nIts log{part}\n" + "\n".join(lines))
    if log.lost:
        say(f"\nOf its log, {words.lines_lost(log.lost)}")
    if children:
        say("\nChildren")
        print_jobs(children, now)
    for error in retrying:
        _show_error(error, is_whole=False, heading="Retrying after an error")
    for error in islice(app.inspection.errors(job.id), _SHOWN):
        _show_error(error, is_whole=False)
    return say("\nSee all of its errors with --json.") if job.number_of_errors > _SHOWN else None


def _show_error(error: JobError, is_whole: bool, heading: str = "Error") -> None:
    place = f"chunk {error.chunk}" if error.chunk else error.phase
    say(
        (f"\n{heading} in {place}:", "danger"),
        f"{error.type}: {error.message}\n{error.traceback}".rstrip(),
    )
    records = error.records or []
    for number, record in enumerate(records if is_whole else records[:3], 1):
        say(f"Record {number}:", words.preview(record, None if is_whole else 200))
    if records[3:] and not is_whole:
        say(f"See all {len(records):,} records with --chunk {error.chunk}.")


def _show_trigger(app: App, trigger: TriggerRecord, as_json: bool) -> None:
    if as_json:
        return print_json(trigger)
    return print_facts(
        {
            "Trigger": f"{trigger.name} ({trigger.id}{', declared' if trigger.declared else ''})",
            "Job": f"{trigger.job_name} {words.preview(trigger.args)}",
            "Tenant": trigger.tenant,
            "Priority": trigger.priority,
            "Tags": ", ".join(trigger.tags),
            "When": f"{trigger.description} ({trigger.zone})",
            "Cron": trigger.cron_expression,
            "State": words.trigger_state(trigger.state),
            "Note": words.trigger_note(trigger, app.now()),
            "Open jobs": ", ".join(trigger.blocked_by),
            "Next fire": words.clock_time(trigger.next_fire_time),
            "Previous fire": words.clock_time(trigger.previous_fire_time),
            "Last success": words.clock_time(trigger.last_success_at),
            "Fired": trigger.times_triggered,
            "Missed": trigger.times_missed,
            "Overlap, misfire": f"{trigger.overlap}, {trigger.misfire}",
            "Finish within": words.roughly(trigger.finish_within) if trigger.finish_within else "",
            "Starts": words.clock_time(trigger.start_at),
            "Ends": words.clock_time(trigger.end_at),
        }
    )


@click.command()
@click.argument("job_id")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the job has ended.")
@json_option
@pass_app
def logs(app: App, job_id: str, follow: bool, as_json: bool) -> None:
    """Print the last 200 lines that the job JOB_ID wrote to `ctx.log`."""
    if as_json:
        return print_json(app.jobs.logs(job_id))
    seen = seen_lost = 0
    while True:
        job = app.jobs.get(job_id)
        is_last = not follow or job.ended
        total, lines, lost = app.inspection.log(job_id, seen)
        if skipped := total - seen - len(lines):
            click.echo(f"({words.plural(skipped, 'line')} no longer kept)", err=True)
        for line in lines:
            say(line)
        if lost > seen_lost:
            click.echo(words.lines_lost(lost - seen_lost), err=True)
        if is_last:
            break
        seen, seen_lost = total, lost
        time.sleep(0.3)
    if not (total or lost):
        click.echo("It has logged nothing.", err=True)
    for finalizer in app.jobs.list(parent_id=job_id, name=f"{job.name}.finalize"):
        click.echo(f"Its finalizer has a log of its own: apexq logs {finalizer.id}", err=True)
    return None
