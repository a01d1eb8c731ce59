"""`make demo`: bills 100,000 subscribers, kills a worker halfway, and checks the total."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL

from rich.console import Console
from rich.progress import Progress
from sqlalchemy import create_engine, func, insert, select

from apexq import App, JobRecord, JobRef
from apexq.store.local_server import LocalServer, free_port
from shop.models import Mail, Payment, Session, Subscriber, create_tables

SUBSCRIBERS = 100_000
PATIENCE_SECONDS = 120
BEAT, WORKER = "beat --loglevel error", "worker --loglevel error --concurrency 1"
console = Console(highlight=False)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as running:
        directory = Path(running.enter_context(tempfile.TemporaryDirectory()))
        redis = running.enter_context(LocalServer(directory))
        os.environ.update(APEXQ_REDIS_URL=redis.url, SHOP_DB_URL=f"sqlite:///{directory}/shop.db")
        # Only the schedule that is made below, and a short wait for the worker that is killed.
        os.environ.update(APEXQ_SCHEDULES_ENABLED="false", APEXQ_LEASE="3s")
        from shop.jobs import app  # the app reads its settings as it is imported

        owed = create_subscribers()
        console.print(f"{SUBSCRIBERS:,} subscribers owe {owed:,} cents.")
        port = free_port()
        for service in [BEAT, BEAT, f"dashboard --port {port} --logging=error"]:
            start(service, running)
        worker = start(WORKER, running)
        console.print("Started Redis, two beats, a worker and the dashboard:")
        console.print(f"http://127.0.0.1:{port}/apexq/jobs")

        cron = f"{(app.now().second + 3) % 60} * * * * ?"
        app.schedule("Billing", cron, JobRef("BillSubscribers"))
        console.print(f"Scheduled 'Billing' as {cron!r}, to spare you the wait for next month.")
        follow_batch(app, until=lambda batch: batch.job_items_processed >= 200)
        os.killpg(worker.pid, signal.SIGKILL)
        console.print("[yellow]Killed the worker with SIGKILL, and started another.")
        app.abort("Billing")  # which ends the schedule, and not its batch
        start(WORKER, running)
        batch = follow_batch(app, until=lambda batch: batch.ended)

        is_right = is_total_exact(owed) and batch.ok
        if "--stay" in sys.argv:
            stay()
        return 0 if is_right else 1


def stay() -> None:
    """It reads no input, since there may be no terminal."""
    with suppress(KeyboardInterrupt, SystemExit):  # the second comes with SIGTERM
        console.print("Look around the dashboard, then press Ctrl-C to stop.")
        threading.Event().wait()


def create_subscribers() -> int:
    """Returns how many cents they owe."""
    Session.configure(bind=create_engine(os.environ["SHOP_DB_URL"]))
    create_tables()
    fees = random.Random(1).choices([499, 999, 2499], k=SUBSCRIBERS)
    with Session.begin() as session:
        session.execute(insert(Subscriber), [{"monthly_cents": fee} for fee in fees])
    return sum(fees)


def start(service: str, running: ExitStack) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-W", "ignore", "-m", "apexq_console", "-A", "shop.jobs"]
    process = subprocess.Popen([*command, *service.split()], stdout=DEVNULL, start_new_session=True)
    running.callback(process.wait)
    running.callback(process.terminate)
    return process


def follow_batch(app: App, until: Callable[[JobRecord], bool]) -> JobRecord:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with Progress(console=console) as progress:
        bar = progress.add_task("Waiting for the trigger", total=None)
        while time.monotonic() < deadline:
            for batch in app.jobs.list(name="BillSubscribers"):
                progress.update(
                    bar,
                    description=f"{batch.name}: {batch.status}",
                    total=batch.total_job_items or None,
                    completed=batch.job_items_processed,
                )
                if until(batch):
                    return batch
            time.sleep(0.05)
    sys.exit(f"The batch did not get there within {PATIENCE_SECONDS} s.")


def is_total_exact(owed: int) -> bool:
    totals = select(func.count(), func.count(Payment.reference.distinct()), func.sum(Payment.cents))
    with Session() as session:
        payments, payers, cents = session.execute(totals).one()
        reports = session.scalars(select(Mail.body)).all()
    console.print(f"The database has {payments:,} payments by {payers:,} subscribers.")
    console.print(f"The owner was told: {' '.join(reports)}")
    is_exact = (payments, payers, cents, len(reports)) == (SUBSCRIBERS, SUBSCRIBERS, owed, 1)
    verdict = "[green]That is exact." if is_exact else "[red]That is wrong."
    console.print(f"They add up to {cents:,} cents. {verdict}")
    return is_exact


if __name__ == "__main__":
    sys.exit(main())
