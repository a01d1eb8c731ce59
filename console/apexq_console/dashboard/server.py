"""Starts Flower with our routes and templates added. Flower has no plugin interface."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
from flower import command, urls, views
from flower.app import Flower
from flower.views.monitor import Healthcheck
from tornado import template
from tornado.options import Error as OptionError
from tornado.options import options
from tornado.web import StaticFileHandler, url

from apexq import App
from apexq.errors import did_you_mean
from apexq.store.address import is_loopback
from apexq_console.dashboard import actions, broker, current, metrics
from apexq_console.dashboard.pages import (
    audit,
    job,
    jobs,
    limits,
    overview,
    schedule,
    tenants,
    triggers,
)

_HERE = Path(__file__).parent

# As one of Flower's options, it can also be set by FLOWER_METRICS_TOKEN or in flowerconfig.py.
options.define("metrics_token", type=str, help="A bearer token that opens only /metrics")

ROUTES = [
    url(r"/?", overview.Start),
    url(r"/apexq/", overview.Start),
    url(r"/apexq", overview.OverviewPage, name="apexq.overview"),
    url(r"/apexq/triggers", triggers.TriggersPage, name="apexq.triggers"),
    url(r"/apexq/trigger/(.+)", triggers.TriggerPage, name="apexq.trigger"),
    url(r"/apexq/schedule", schedule.SchedulePage, name="apexq.schedule"),
    url(r"/apexq/jobs", jobs.JobsPage, name="apexq.jobs"),
    url(r"/apexq/jobs/(retry|abort)", jobs.BulkPage, name="apexq.bulk"),
    url(r"/apexq/job/(.+)", job.JobPage, name="apexq.job"),
    url(
        r"/apexq/stage/(.+)/(waiting|started|not_ok|skipped|ok)", job.StagePage, name="apexq.stage"
    ),
    url(r"/apexq/records/(.+)", job.RecordsPage, name="apexq.records"),
    url(r"/apexq/flex", limits.FlexPage, name="apexq.flex"),
    url(r"/apexq/limits", limits.LimitsPage, name="apexq.limits"),
    url(r"/apexq/tenants", tenants.TenantsPage, name="apexq.tenants"),
    url(r"/apexq/tenant", tenants.TenantPage, name="apexq.tenant"),
    url(r"/apexq/audit", audit.AuditPage, name="apexq.audit"),
    url(r"/apexq/action", actions.Action, name="apexq.action"),
    url(r"/apexq/static/(.+)", StaticFileHandler, {"path": _HERE / "static"}, "apexq.static"),
    url(r"/metrics", metrics.Metrics),
    url(r"/worker/(.+)", current.WorkerPage),
    url(r"/broker", broker.BrokerPage),
    url(r"/api/queues/length", broker.QueueLengths),
]


class Templates(template.BaseLoader):
    """Ours under apexq/, and Flower's own, with our links added to its navigation bar."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> template.Template:
        ours = name.startswith("apexq/")
        folder = _HERE / "templates" if ours else Path(urls.settings["template_path"])
        source = (folder / name.removeprefix("apexq/")).read_text(encoding="utf-8")
        if name == "navbar.html":
            source = source.replace("<li ", '{% include "apexq/links.html" %}<li ', 1)
            source = source.replace("navbar-expand-lg", "navbar-expand-xl")  # it is longer now
        return template.Template(source, name=name, loader=self)


def serve(app: App, arguments: list[str]) -> None:
    _read_options(arguments)
    _accept_any_password()
    _switch_sentry_off()
    urls.handlers[:0] = ROUTES
    flower: Any = Flower(
        capp=app.celery,
        options=options,
        template_loader=Templates(),
        apexq=app,
        apexq_answers={},
        # Threads of our own, so that a slow Redis holds up neither the loop nor Flower's pages.
        apexq_threads=ThreadPoolExecutor(8, "apexq"),
        **urls.settings,
    )
    # Probes and Prometheus ask the pod itself, and need not know of a URL prefix.
    flower.add_handlers(".*", [("/metrics", metrics.Metrics), ("/healthcheck", Healthcheck)])
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {options.address}:{options.port}: {error.strerror}. Try another "
            f"--port."
        ) from None
    scheme = "https" if options.certfile else "http"
    click.echo(
        f"Dashboard: {scheme}://{options.address}:{port}{flower.reverse_url('apexq.overview')}"
    )
    flower.io_loop.add_callback(current.TaskKeeper(app, flower).run)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt, SystemExit):
        flower.start()
    flower.stop()


def _switch_sentry_off() -> None:
    """The app's module may have started Sentry, which would get each form with a job's fields."""
    if hasattr(sentry := sys.modules.get("sentry_sdk"), "get_global_scope"):
        sentry.get_global_scope().set_client(None)  # type: ignore[union-attr]


def _accept_any_password() -> None:
    """Flower compares credentials as text, which raises unless both are ASCII."""
    compare = views.hmac.compare_digest
    views.hmac = SimpleNamespace(compare_digest=lambda a, b: compare(a.encode(), b.encode()))


def _read_options(arguments: list[str]) -> None:
    for argument in arguments:
        if not command.is_flower_option(argument):
            name = argument.partition("=")[0]  # its value may be a password
            known = [f"--{option}" for option in options]
            shown = name if name.startswith("--") else "a value without its --option="
            raise click.UsageError(f"Flower does not take {shown}.{did_you_mean(name, known)}")
    if os.environ.get("FLOWER_PORT", "").startswith("tcp://"):
        del os.environ["FLOWER_PORT"]  # Kubernetes sets it, for a Service named flower
    options.address = "127.0.0.1"
    options.purge_offline_workers = 10  # or each replaced pod stays on the list for ever
    try:
        command.apply_env_options()
        command.apply_options("apexq", arguments)
    except (OptionError, ValueError, OSError) as error:
        raise click.UsageError(f"Flower's options cannot be read: {error}") from None
    command.extract_settings()
    command.setup_logging()

    credentials = options.basic_auth or []
    if not all(all(each.partition(":")) for each in credentials):
        raise click.UsageError("Basic auth must be user:password, with neither part empty.")
    if options.auth and not options.auth_provider:
        raise click.UsageError(
            "--auth was given without --auth_provider, so nobody could sign in. Name one, such as "
            "flower.views.auth.GoogleAuth2LoginHandler."
        )
    if not (credentials or options.auth) and (
        options.unix_socket or not is_loopback(options.address)
    ):
        raise click.UsageError(
            f"{options.unix_socket or options.address!r} is open to others, and the dashboard can "
            f"run and abort jobs. Set FLOWER_BASIC_AUTH=user:password or Flower's OAuth options."
        )
