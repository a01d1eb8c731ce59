"""The long-running commands: Celery's worker and beat, and Flower, with suitable arguments."""

import importlib.util
import os
import socket

import click

from apexq import App
from apexq_console.loading import pass_app, pass_true_app

log_level = click.option(
    "--loglevel",
    "-l",
    default="info",
    show_default=True,
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The lowest level to log.",
)
thread_count = click.IntRange(1, 50_000)
concurrency = click.option(
    "--concurrency",
    "-c",
    type=click.IntRange(1),
    help="How many worker processes to run.  [default: one per core]",
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--queues", "-Q", metavar="batch,…", help="Read only these queues.  [default: all]")
@click.option(
    "--celery-queues",
    metavar="celery,…",
    help="With --queues, also read these queues of an adopted Celery app.",
)
@concurrency
@click.option(
    "--threads", type=thread_count, help="Use one process, and run this many steps at once in it."
)
@log_level
@click.argument("celery_options", nargs=-1, type=click.UNPROCESSED)
@pass_true_app
def worker(
    app: App,
    queues: str | None,
    celery_queues: str | None,
    concurrency: int | None,
    threads: int | None,
    loglevel: str,
    celery_options: tuple[str, ...],
) -> None:
    """Run a worker, which takes steps from queues and runs them.

    On SIGTERM it takes no more steps, and finishes or hands back those that are running. It then
    waits for Redis if it still has an outcome to save. With --threads, Ctrl-C also reaches the
    subprocesses of its steps.

    CELERY_OPTIONS go to `celery worker`. Celery's --max-tasks-per-child counts steps. Where
    processes are spawned, as on macOS, each one imports the modules of the app and its jobs.
    """
    arguments = ["worker", "--loglevel", loglevel, "--without-mingle", "--without-gossip"]
    arguments += ["--hostname", f"{app.name}-{os.getpid()}@{socket.gethostname()}"]
    if concurrency and threads:
        raise click.UsageError("Both --concurrency and --threads were given; expected one of them.")
    if threads and any(option.startswith(("--pool", "-P")) for option in celery_options):
        raise click.UsageError("Both --pool and --threads were given; expected one of them.")
    if concurrency or threads:
        arguments += ["--concurrency", str(concurrency or threads)]
    if threads:
        arguments += ["--pool", "threads"]
    if queues:
        names = [_celery_queue(app, name.strip()) for name in queues.split(",") if name.strip()]
        arguments += ["--queues", ",".join(filter(None, [*names, celery_queues]))]
    elif celery_queues:
        raise click.UsageError("--celery-queues was given without --queues; expected both.")
    _run_celery(app, [*arguments, *celery_options])


@click.command()
@log_level
@pass_true_app
def beat(app: App, loglevel: str) -> None:
    """Run a beat, which fires triggers, ends delays and recovers lost work.

    Run two or more. One is active at a time, and the others stand by.
    """
    _run_celery(app, ["beat", "--loglevel", loglevel])


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--port", type=click.IntRange(0, 65535), help="The port to listen on.  [default: 5555]"
)
@click.option(
    "--address",
    help="Where to listen. Any but loopback needs authentication.  [default: 127.0.0.1]",
)
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
@pass_app
def dashboard(
    app: App, port: int | None, address: str | None, flower_options: tuple[str, ...]
) -> None:
    """Serve the dashboard, which is Flower with apexq's pages.

    FLOWER_OPTIONS go to Flower, which also reads its `FLOWER_*` variables. A plain `celery flower`
    does not show the backlog of apexq's queues.

    `/metrics` accepts `FLOWER_METRICS_TOKEN`, or the user and password of basic authentication.
    With OAuth it needs the token. `/metrics` and `/healthcheck` answer both with and without a URL
    prefix.
    """
    if not has_dashboard():
        raise click.ClickException(
            "The dashboard needs Flower. Install apexq with its 'dashboard' extra."
        )
    from apexq_console.dashboard.server import serve

    chosen = {"port": port, "address": address}
    serve(
        app,
        [
            *(f"--{name}={value}" for name, value in chosen.items() if value is not None),
            *flower_options,
        ],
    )


def has_dashboard() -> bool:
    return importlib.util.find_spec("flower") is not None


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
