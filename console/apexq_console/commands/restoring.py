"""`apexq restore` and `apexq move`."""

from pathlib import Path

import click

from apexq import App, restoring
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import say
from apexq_console.loading import pass_app


@click.command()
@click.argument("backup", required=False, type=click.Path(True, dir_okay=False, path_type=Path))
@options.yes
@pass_app
def restore(app: App, backup: Path | None, yes: bool) -> None:
    """Load the app from a backup.

    BACKUP is a snapshot file of Redis. Leave it out if Redis has already loaded the snapshot.

    Runs that were open are aborted. Fire times that have passed since the backup are skipped. Both
    may have run already.
    """
    if not (backup or yes):
        click.confirm(f"Abort the open runs in {app.address}?", abort=True, err=True)
    restoring.restore(app, backup)
    say(f"Restored {_contents(app)}.")
    say("Start the workers and beats. `apexq triggers` then shows what was aborted or skipped.")


@click.command()
@click.option("--from", "url", required=True, help="The URL of the Redis that has the app now.")
@pass_app
def move(app: App, url: str) -> None:
    """Bring the app from another Redis to the one in redis_url, and close the old one."""
    restoring.move(app, url)
    say(f"Moved {_contents(app)}. Start the workers and beats.")


def _contents(app: App) -> str:
    triggers = sum(1 for _ in app.inspection.trigger_names())
    jobs = words.plural(app.jobs.count(), "job")
    return f"{jobs} and {words.plural(triggers, 'trigger')} to {app.address}"
