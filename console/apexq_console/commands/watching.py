import time
from typing import NoReturn

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from apexq import App
from apexq_console import words
from apexq_console.commands.output import inert, job_json, json_option, print_json, say
from apexq_console.loading import pass_app


@click.command()
@click.argument("job_id")
@json_option
@pass_app
def watch(app: App, job_id: str, as_json: bool) -> None:
    """Follow the job JOB_ID to its end. It exits 0 only if the job is ok."""
    follow(app, job_id, as_json)


def follow(app: App, job_id: str, as_json: bool = False) -> NoReturn:
    columns = [
        TextColumn("{task.description}", markup=False),
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        TextColumn("{task.fields[why]}", markup=False),
    ]
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("", total=None, why="")
        while not (job := app.jobs.get(job_id)).ended:
            done, total = words.amount_done(job) or (0, None)
            progress.update(
                bar,
                description=f"{job.name}: {job.status}",
                total=total,
                completed=done,
                why=inert(words.why_waiting(job, app.now()) or ""),
            )
            time.sleep(0.2)
    if as_json:
        print_json(job_json(job))
    else:
        say(
            f"{job.name}:",
            words.job_outcome(job),
            job.extended_status and f"({job.extended_status})",
        )
    raise SystemExit(0 if job.ok else 1)
