"""`apexq create-tables`, for a program that uses SQLAlchemy without migrations."""

from typing import Any

import click

from apexq import App
from apexq_console.commands.output import say
from apexq_console.loading import pass_app


@click.command("create-tables")
@pass_app
def create_tables(app: App) -> None:
    """Create apexq's tables in each SQLAlchemy Database. Any that exist stay as they are."""
    if not app.own_databases:
        raise click.ClickException(
            "The app has no apexq.sqlalchemy.Database. With Django, run `manage.py migrate`."
        )
    tables: Any
    for name, database in app.own_databases.items():
        with database.tables() as tables:
            tables.create()
        say(f"The database {name} has apexq's tables.")
