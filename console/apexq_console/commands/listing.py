"""Commands that list jobs, failures, triggers and runs."""

import shlex
from datetime import datetime
from itertools import chain, islice
from typing import Any

import click

from apexq import App, JobRecord, TriggerRecord
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import (
    Cell,
    job_json,
    json_option,
    print_json,
    print_table,
    say,
)
from apexq_console.loading import pass_app


@click.command()
@options.filters
@options.count(20)
@json_option
@pass_app
def jobs(app: App, /, count: int, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first."""
    found = list(islice(app.jobs.list(**options.read_filters(app, filters)), count + 1))
    if as_json:
        return print_json([job_json(job) for job in found[:count]])
    print_jobs(found[:count], app.now(), "No jobs match.")
    return say(f"These are the newest {count}; see more with --count.") if found[count:] else None


def print_jobs(found: list[JobRecord], now: datetime, if_empty: str = "") -> None:
    def row(job: JobRecord) -> list[Cell]:
        times = [words.since(job.created_at, now), words.took(job, now)]
        done, news = words.fraction(words.amount_done(job)), words.what_happened(job, now)
        return [job.id, job.name, words.job_outcome(job), done, *times, news[:120]]

    headers = ["Id", "Job", "Status", "Done", "Created", "Took", ""]
    print_table(headers, map(row, found), if_empty)


@click.command()
@json_option
@pass_app
def failures(app: App, as_json: bool) -> None:
    """List the failed jobs in groups, by name and type of error."""
    (total, groups), now = app.inspection.failures(), app.now()
    if as_json:
        return print_json(groups)
    rows: list[list[Cell]] = [
        [
            each.name,
            (each.error_type, "danger"),
            each.count,
            words.since(each.latest_at, now),
            each.example[:120],
        ]
        for each in groups
    ]
    print_table(["Job", "Error", "Jobs", "Latest", "For example"], rows, "No job has failed.")
    if total > len(groups):
        say(f"These are the {len(groups)} most recent groups, of {total:,}.")
    if groups:
        retry = ["apexq", "retry", "--name", groups[0].name, "--error-type", groups[0].error_type]
        say(f"\nOnce a cause is fixed, retry its group: {shlex.join(retry)}")
    return None


@click.command()
@click.option("--all", "include_ended", is_flag=True, help="List ended triggers too.")
@options.count(100)
@json_option
@pass_app
def triggers(app: App, include_ended: bool, count: int, as_json: bool) -> None:
    """List the triggers by name, each with its last run.

    An ended trigger is listed first if its last run failed or is still open.
    """
    ended = () if include_ended else map(app.triggers.get, app.inspection.ended_of_note())
    found = list(islice(chain(ended, app.triggers.list(include_ended)), count + 1))
    if as_json:
        return print_json(found[:count])
    now = app.now()

    def row(trigger: TriggerRecord) -> list[Cell]:
        last_run = next(iter(app.triggers.runs(trigger.id, 1)), None)
        return [
            *(trigger.name, trigger.job_name, trigger.description),
            words.trigger_state(trigger.state),
            "" if trigger.state.is_paused else words.clock_time(trigger.next_fire_time),
            words.run_outcome(last_run) if last_run else None,
            words.trigger_note(trigger, now),
        ]

    headers = ["Name", "Job", "When", "State", "Next fire", "Last run", ""]
    print_table(headers, map(row, found[:count]), "No triggers.")
    return say(f"These are the first {count}; see more with --count.") if found[count:] else None


@click.command()
@click.argument("trigger")
@options.count(20)
@json_option
@pass_app
def runs(app: App, trigger: str, count: int, as_json: bool) -> None:
    """List a trigger's runs, and whether each was ok.

    TRIGGER is its id or name. The latest fire time comes first.
    """
    found = app.triggers.runs(trigger, count)
    if as_json:
        return print_json(found)
    rows = (
        [
            words.clock_time(run.scheduled_for),
            words.run_outcome(run),
            words.clock_time(run.ended_at),
            run.failed_job_id or run.job_id,
            words.why_missed(run),
        ]
        for run in found
    )
    return print_table(["Scheduled for", "Outcome", "Ended", "Job id", ""], rows, "No runs yet.")
