"""`apexq dev`: everything an app needs, in one terminal, restarted when its code changes."""

import signal
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import click

from apexq.store.local_server import LocalServer, is_listening
from apexq_console.commands import services
from apexq_console.commands.dev.findings import REFUSED, Findings, read_findings
from apexq_console.commands.dev.processes import Processes
from apexq_console.commands.output import say
from apexq_console.loading import Target, pass_target

DATA_DIRECTORY = Path(".apexq")
_IMPORT = "import"


@click.command()
@services.concurrency
@click.option(
    "--threads",
    "threaded",
    metavar="QUEUE=N",
    multiple=True,
    help="Give that queue a worker of its own, with N threads.",
)
@services.log_level
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=5555,
    help="The dashboard's port. The default is 5555, or the next free one.",
)
@pass_target
def dev(
    target: Target, concurrency: int | None, threaded: tuple[str, ...], loglevel: str, port: int
) -> None:
    """Run the whole app, and restart it when your code changes.

    It runs a worker, a beat and the dashboard. It also runs a Redis if `redis_url` is a loopback
    address without a password, and no server answers there.

    It watches the `.py` files in the current folder and on the Python path. It leaves out installed
    libraries, and folders that cannot be imported. On a network drive, it can take 3 seconds to
    notice a save.

    If one of its processes exits, the next save starts it again. If you kill this command, its
    processes and its Redis end too.
    """
    spec, threads = target.require_spec(), dict(map(_queue_and_threads, threaded))
    if not services.has_dashboard():
        say("Running without the dashboard, which needs apexq's 'dashboard' extra.")
    # The next one, because any connection could take a random port while the dashboard restarts.
    while 0 < port < 65535 and is_listening("127.0.0.1", port):
        port += 1
    with ExitStack() as cleanup:
        _Session(spec, concurrency, threads, loglevel, port, cleanup).run()


def _queue_and_threads(given: str) -> tuple[str, str]:
    queue, _, threads = given.partition("=")
    if not threads.isdecimal():
        raise click.UsageError(f"--threads is {given!r}; expected QUEUE=N, such as mail=100.")
    services.thread_count(threads)
    return queue, threads


class _Session:
    """This process never imports the user's code, so it can neither break nor hold an old copy.

    Each start begins with a process that only imports the app. So a mistake is shown once, and not
    by each service.
    """

    def __init__(
        self,
        spec: str,
        concurrency: int | None,
        threads: dict[str, str],
        loglevel: str,
        port: int,
        cleanup: ExitStack,
    ) -> None:
        from apexq_console.commands.dev.sources import Sources  # other commands need no watcher

        self._spec, self._concurrency, self._threads = spec, concurrency, threads
        self._loglevel, self._port, self._cleanup = loglevel, port, cleanup
        self._interrupted = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._interrupted.set())
        self._sources, self._processes = Sources(), Processes()
        cleanup.callback(self._sources.close)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="apexq-"))
        self._findings_path = Path(folder, "findings.json")
        self._redis: LocalServer | None = None
        self._has_reloaded = False

    def run(self) -> None:
        try:
            self._import()
            while not self._interrupted.is_set():
                if changed := self._sources.wait_for_changes():
                    self._reload(changed)
                for name, status in self._processes.take_ended().items():
                    self._on_end(name, status)
                if self._redis and self._redis.process and self._redis.process.poll() is not None:
                    self._interrupted.set()  # a worker would wait for it, and so never stop
                    raise click.ClickException(f"Redis has ended. See {DATA_DIRECTORY}/redis.log.")
            self._interrupted.clear()
            say("Stopping once the running steps end. Press Ctrl-C again to kill them.")
        finally:
            self._processes.stop(self._interrupted)

    def _import(self) -> None:
        arguments = [self._spec, str(self._findings_path), *self._threads]
        self._processes.start(_IMPORT, "apexq_console.commands.dev.findings", arguments)

    def _reload(self, changed: list[Path]) -> None:
        self._processes.retire()
        self._sources.remove_bytecode()
        shown = changed[0].name + (f" and {len(changed) - 1} more" if changed[1:] else "")
        say((f"{shown} changed. Restarting.", "info"))
        self._has_reloaded = True
        self._import()

    def _on_end(self, name: str, status: int) -> None:
        if name != _IMPORT:
            say((f"The {name} ended with status {status}. Save a file to restart it.", "danger"))
        elif status == REFUSED and not self._has_reloaded:
            raise SystemExit(1)  # the command line may be wrong, which no edit would mend
        elif status or not (findings := read_findings(self._findings_path)):
            say(("The app did not load, so no jobs run. Save a file to try again.", "danger"))
        else:
            self._sources.add(findings.paths)
            self._provide_redis(findings)
            self._start_services(findings)

    def _provide_redis(self, findings: Findings) -> None:
        if not findings.port_to_serve:
            return
        if self._redis:
            self._interrupted.set()
            raise click.ClickException(
                f"redis_url is now {findings.address}, but this command started Redis on port "
                f"{self._redis.port}. Run it again."
            )
        server = LocalServer(DATA_DIRECTORY.absolute(), findings.port_to_serve)
        self._redis = self._cleanup.enter_context(server)
        (DATA_DIRECTORY / ".gitignore").write_text("*\n")
        say(f"Started Redis at {findings.address}, with its data in {DATA_DIRECTORY}/")

    def _start_services(self, findings: Findings) -> None:
        commands = {"beat": ["beat"], "worker": ["worker"]}
        if self._concurrency:
            commands["worker"] += ["--concurrency", str(self._concurrency)]
        if self._threads:
            commands["worker"] += ["--exclude-queues", ",".join(findings.queues)]
        for queue, threads in self._threads.items():
            commands[f"worker of {queue}"] = ["worker", "--queues", queue, "--threads", threads]
        app = ["-A", self._spec]
        for name, command in commands.items():
            arguments = [*app, *command, "--loglevel", self._loglevel]
            self._processes.start(name, "apexq_console", arguments, runs_steps=name != "beat")
        if services.has_dashboard():  # it restarts too, since its forms come from the job classes
            arguments = [*app, "dashboard", "--logging=error", "--port", str(self._port)]
            self._processes.start("dashboard", "apexq_console.commands.dev.dashboard", arguments)
        say(f"Running {findings.name}. Press Ctrl-C to stop.")
