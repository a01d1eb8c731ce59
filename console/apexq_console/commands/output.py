"""Printing. Users' text never reaches the terminal as markup or as control characters."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence

import click
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from apexq import JobRecord
from apexq.logs import inert as inert
from apexq_console.words import Tone

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

Cell = str | int | tuple[str, Tone] | None

_COLOURS = {"success": "green", "warning": "yellow", "danger": "red", "info": "cyan"}


def console() -> Console:
    terminal = Console(highlight=False)
    if not terminal.is_terminal:
        terminal.width = 10_000  # a pipe gets whole lines
    return terminal


def styled(cell: Cell) -> Text:
    if isinstance(cell, tuple):
        return Text(inert(cell[0]), _COLOURS.get(cell[1], ""))
    return Text(f"{cell:,}" if isinstance(cell, int) else inert(cell or ""))


def say(*cells: Cell) -> None:
    console().print(*map(styled, filter(None, cells)), soft_wrap=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], if_empty: str = "") -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold", no_wrap=header in ("Id", "Job id"))
    for row in rows:
        table.add_row(*map(styled, row))
    if table.rows:
        console().print(table)
    elif if_empty:
        say(if_empty)


def print_facts(facts: Mapping[str, Cell]) -> None:
    print_table(
        ["", ""], [(name, value) for name, value in facts.items() if value not in (None, "")]
    )


def print_json(value: object) -> None:
    click.echo(json.dumps(to_jsonable_python(value, inf_nan_mode="strings"), indent=2))


def job_json(job: JobRecord) -> dict[str, object]:
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)}
    return fields | {"ok": job.ok, "progress": job.progress and job.progress._asdict()}
