"""`apexq tenants` and `apexq tenant`."""

from typing import Any

import click

from apexq import App
from apexq_console import words
from apexq_console.commands.output import json_option, print_facts, print_json, print_table
from apexq_console.loading import pass_app


@click.command()
@json_option
@pass_app
def tenants(app: App, as_json: bool) -> None:
    """List the tenants that have a plan or are paused."""
    if as_json:
        return print_json(list(app.tenants.list()))
    rows = ([each.name, *words.tenant_facts(each).values()] for each in app.tenants.list())
    return print_table(["Tenant", *words.TENANT_FACTS], rows, "No tenant has a plan.")


@click.command()
@click.argument("name")
@click.option("--weight", metavar="NUMBER", help="How many steps it starts in each of its turns.")
@click.option(
    "--daily-executions",
    metavar="LIMIT",
    help="Its daily quota: a number, 'unlimited' or 'default'.",
)
@click.option(
    "--rate",
    nargs=2,
    multiple=True,
    metavar="THROTTLE RATE",
    help="Its own rate for a throttle, as in --rate api 9/s.",
)
@click.option(
    "--concurrency",
    nargs=2,
    multiple=True,
    metavar="THROTTLE LIMIT",
    help="Its own concurrency for a throttle.",
)
@click.option("--reset", is_flag=True, help="Put the whole plan back to the defaults.")
@json_option
@pass_app
def tenant(app: App, /, name: str, reset: bool, as_json: bool, **given: Any) -> None:
    """Show the tenant NAME, or change its plan.

    Only the parts of the plan that you name change.
    """
    plan = _plan(**given)
    if reset and plan:
        raise click.UsageError("--reset came with parts of a plan; expected one or the other.")
    if reset:
        app.tenants.reset(name)
    elif plan:
        app.tenants.set(name, **plan)
    record = app.tenants.get(name)
    if as_json:
        return print_json(record)
    return print_facts({"Tenant": record.name, **words.tenant_facts(record)})


def _plan(
    weight: str | None, daily_executions: str | None, **overrides: list[tuple[str, str]]
) -> dict[str, Any]:
    numbers = {"weight": weight, "daily_executions": daily_executions}
    plan: dict[str, Any] = {
        part: _limit(text) for part, text in numbers.items() if text is not None
    }
    for part, pairs in overrides.items():
        for throttle, text in pairs:
            plan.setdefault("throttles", {}).setdefault(throttle, {})[part] = _limit(text)
    return plan


def _limit(text: str) -> int | str | None:
    digits = text.strip().replace("_", "")
    if digits.isascii() and digits.isdigit():
        return int(digits[:20])
    return None if text == "default" else text
