"""`apexq worker` and `apexq beat`: Celery's own, with suitable arguments."""

import os
import socket

import click

from apexq import App
from apexq_console.loading import Target, pass_target

log_level = click.option(
    "--loglevel",
    "-l",
    default="info",
    show_default=True,
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
)
concurrency = click.option(
    "--concurrency", "-c", type=click.IntRange(1), help="Steps at once.  [default: one per core]"
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--queues", "-Q", metavar="batch,…", help="Only these queues.  [default: all]")
@concurrency
@log_level
@click.argument("celery_options", nargs=-1, type=click.UNPROCESSED)
@pass_target
def worker(
    target: Target,
    queues: str | None,
    concurrency: int | None,
    loglevel: str,
    celery_options: tuple[str, ...],
) -> None:
    """Run steps. On SIGTERM it finishes those that are running, and takes no more."""
    app = target.app
    arguments = ["worker", "--loglevel", loglevel, "--without-mingle", "--without-gossip"]
    arguments += ["--hostname", f"{app.name}-{os.getpid()}@{socket.gethostname()}"]
    if concurrency:
        arguments += ["--concurrency", str(concurrency)]
    if queues:
        names = [_celery_queue(app, name.strip()) for name in queues.split(",") if name.strip()]
        arguments += ["--queues", ",".join(names)]
    _run_celery(app, [*arguments, *celery_options])


@click.command()
@log_level
@pass_target
def beat(target: Target, loglevel: str) -> None:
    """Fire triggers and recover lost work. Run two or more: one is active at a time."""
    _run_celery(target.app, ["beat", "--loglevel", loglevel])


def _celery_queue(app: App, name: str) -> str:
    """One of apexq's queues by its short name, or one of an existing Celery app's."""
    routes = app.celery.conf.task_routes
    routed = [route.get("queue") for route in routes.values()] if isinstance(routes, dict) else []
    if name not in app.registry.queues and name in {*app.celery.amqp.queues, *routed}:
        return name
    return f"{app.name}.{app.find_queue(name)}"


def _run_celery(app: App, arguments: list[str]) -> None:
    from celery.bin.celery import celery  # `Celery.start` would drop the exit status

    app.celery.set_current()
    celery.main(["--quiet", *arguments], prog_name="celery")
