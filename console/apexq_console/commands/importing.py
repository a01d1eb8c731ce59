"""`apexq import-periodic-tasks`: the move from django-celery-beat."""

from importlib.util import find_spec

import click

from apexq import App
from apexq_console.commands.output import print_table, say
from apexq_console.loading import pass_app
from apexq_console.words import plural


@click.command("import-periodic-tasks")
@click.option("--dry-run", is_flag=True, help="Only say what it would do.")
@pass_app
def import_periodic_tasks(app: App, dry_run: bool) -> None:
    """Make a trigger of each periodic task of django-celery-beat.

    A disabled task becomes a paused trigger. It exits 1 if it cannot import a task. It is safe to
    repeat.
    """
    if not find_spec("django"):
        raise click.ClickException("This needs Django. Install apexq with its 'django' extra.")
    from apexq.django.periodic_tasks import import_all

    reports = list(import_all(app, dry_run))
    print_table(
        ["Task", "Would be" if dry_run else "Now"], ((each.name, each.outcome) for each in reports)
    )
    if left := sum(each.needs_attention for each in reports):
        raise click.ClickException(f"{plural(left, 'task')} could not be imported.")
    say("Stop django-celery-beat's own beat, or its tasks will be sent twice.")
