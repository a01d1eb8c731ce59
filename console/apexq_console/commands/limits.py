"""`apexq limits`."""

from collections.abc import Collection, Sequence

import click

from apexq import App
from apexq_console import words
from apexq_console.commands.output import (
    Cell,
    json_option,
    print_json,
    print_table,
    say,
)
from apexq_console.loading import pass_app


@click.command()
@json_option
@pass_app
def limits(app: App, as_json: bool) -> None:
    """Show what is used of each limit, who used the quota, and what waits for what."""
    usage, health = app.usage(), app.health()
    if as_json:
        shown = ("queues", "throttles", "paused_jobs", "waiting_by_tenant", "held_for_memory")
        return print_json(vars(usage) | {name: getattr(health, name) for name in shown})
    gauges = ([name, gauge.used, words.limit_of(gauge)] for name, gauge in vars(usage).items())
    print_table(["Limit", "Used", "Of"], gauges)
    say()
    print_table(["Job", "Executions"], usage.daily_executions.by_job.items(), "No quota is used.")
    say()
    rows: list[list[Cell]] = [
        [
            name,
            each.waiting,
            each.startable,
            each.running,
            ("paused", "warning") if each.paused else None,
        ]
        for name, each in health.queues.items()
    ]
    print_table(["Queue", "Waiting", "Could start", "Running", ""], rows)
    throttles = [words.throttle_row(*each, health.now) for each in health.throttles.items()]
    _print_if_any(["Throttle", "Running", "Started", ""], throttles)
    _print_if_any(
        ["Paused job", "Waiting"],
        [(each, health.waiting_by_job[each]) for each in health.paused_jobs],
    )
    _print_if_any(["Tenant", "Waiting"], health.waiting_by_tenant.items())
    used = words.quota_by_tenant(usage.daily_executions)
    _print_if_any(["Tenant", "Executions"], [(name or "(all other work)", n) for name, n in used])
    if health.held_for_memory:
        say((f"\nSteps and fires that wait for memory: {health.held_for_memory:,}", "warning"))
    return None


def _print_if_any(headings: list[str], rows: Collection[Sequence[Cell]]) -> None:
    if rows:
        say()
        print_table(headings, rows)
