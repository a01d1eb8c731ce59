"""`make demo`: closes the stale ones among 100,000 cases, on Redis, two beats and two workers."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from apexq import App, JobRecord
from apexq.store.local_server import LocalServer, free_port
from crm import db, seed

PATIENCE_SECONDS = 120
SERVICES = [
    *["beat --loglevel error"] * 2,
    "worker --loglevel error --concurrency 1 --queues batch",
    "worker --loglevel error --concurrency 1 --queues schedulable,queueable",
]
console = Console(highlight=False)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as running:
        directory = Path(running.enter_context(tempfile.TemporaryDirectory()))
        redis = running.enter_context(LocalServer(directory))
        os.environ["APEXQ_SCHEDULES_ENABLED"] = "false"  # only the one made below
        os.environ.update(APEXQ_REDIS_URL=redis.url, CRM_DB=str(directory / "crm.db"))
        from crm.jobs import app, cases  # the app reads its settings as it is imported

        stale = seed.create_cases()
        console.print(f"Created {seed.CASES:,} open cases, {stale:,} of them stale.")
        port = free_port()
        for service in [*SERVICES, f"dashboard --port {port} --logging=error"]:
            start(service, running)
        console.print("Started Redis, two beats, two workers and the dashboard:")
        console.print(f"http://127.0.0.1:{port}/apexq/jobs")

        cron = f"{(app.now().second + 3) % 60} * * * * ?"
        app.schedule("Nightly cleanup", cron, cases.NightlyCleanup())
        console.print(f"Scheduled 'Nightly cleanup' as {cron!r}, to spare you the wait for 2 AM.")
        follow_run(app, "Nightly cleanup")
        app.abort("Nightly cleanup")

        jobs = list(app.jobs.list())[::-1]
        console.print(job_table(jobs))
        quota = app.usage().daily_executions
        console.print(f"Used {quota.used:,} of {quota.limit:,} daily executions.")
        is_right = database_matches_report(stale) and all(job.ok for job in jobs)
        if "--stay" in sys.argv:
            console.input("Look around the dashboard, then press Enter to stop.")
        return 0 if is_right else 1


def start(service: str, running: ExitStack) -> None:
    command = [sys.executable, "-W", "ignore", "-m", "apexq_console", "-A", "crm.jobs"]
    process = subprocess.Popen([*command, *service.split()], stdout=DEVNULL, start_new_session=True)
    running.callback(process.wait)
    running.callback(process.terminate)


def follow_run(app: App, trigger: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with Progress(console=console) as progress:
        bar = progress.add_task("Waiting for the trigger", total=None)
        while time.monotonic() < deadline:
            has_ended = any(run.ended_at for run in app.triggers.runs(trigger))
            for batch in app.jobs.list(name="CloseStaleCases"):
                progress.update(
                    bar,
                    description=f"{batch.name}: {batch.status}",
                    total=batch.total_job_items or None,
                    completed=batch.job_items_processed,
                )
            if has_ended:
                return
            time.sleep(0.05)
    sys.exit(f"The run did not end within {PATIENCE_SECONDS} s.")


def job_table(jobs: list[JobRecord]) -> Table:
    table = Table("Job", "Type", "Status", "Chunks", "Errors", "Counts", box=None)
    for job in jobs:
        chunks = f"{job.job_items_processed}/{job.total_job_items}" if job.total_job_items else ""
        counts = ", ".join(f"{name}={total:,}" for name, total in job.counts.items())
        table.add_row(job.name, job.job_type, job.status, chunks, str(job.number_of_errors), counts)
    return table


def database_matches_report(stale: int) -> bool:
    [closed] = db.column("SELECT count(*) FROM cases WHERE status = 'Closed'")
    reported = list(db.column("SELECT total FROM reports"))
    matches = reported == [closed] == [stale]
    verdict = "[green]They agree." if matches else "[red]They differ."
    console.print(
        f"The database has {closed:,} closed cases; the report says {reported}. {verdict}"
    )
    return matches


if __name__ == "__main__":
    sys.exit(main())
