"""`apexq audit`."""

from typing import get_args

import click

from apexq import App
from apexq.records import AuditKind
from apexq.times import find_zone
from apexq_console import words
from apexq_console.commands import options
from apexq_console.commands.output import json_option, print_json, print_table
from apexq_console.loading import pass_app


@click.command()
@click.argument("target", required=False)
@click.option(
    "--kind", type=click.Choice(get_args(AuditKind)), help="Only changes to this kind of thing."
)
@options.count(20)
@json_option
@pass_app
def audit(app: App, target: str | None, kind: AuditKind | None, count: int, as_json: bool) -> None:
    """List who changed what, newest first. TARGET is the name or id of one thing."""
    entries, zone = app.audit(count, kind=kind, target=target), find_zone(app.settings.timezone)
    if as_json:
        return print_json(entries)
    rows = (
        [words.clock_time(each.at.astimezone(zone)), *words.change(each), each.who, each.source]
        for each in entries
    )
    return print_table(["When", "What", "Details", "Who", "From"], rows, "No change is recorded.")
