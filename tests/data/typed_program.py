"""A user's program. Each ignore marks a mistake that mypy must find, or report it as unused."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import assert_type

from apexq import App, Batchable, Context, FixedRate, Job, JobError, JobRecord, Queueable
from apexq_testkit import Harness


@contextmanager
def traced(ctx: Context, job: Job) -> Iterator[None]:
    yield


app = App("crm", middleware=[traced], limits={"daily_executions": "unlimited"})


@app.job(retries=3, timeout=30)
class SendReport(Queueable):
    closed: int

    async def execute(self, ctx: Context) -> str:
        return str(self.closed)

    def finalize(self, ctx: Context, error: JobError | None) -> None: ...


@app.job
class CloseCases(Batchable[int]):
    async def start(self, ctx: Context) -> AsyncIterator[int]:
        yield 1

    def execute(self, ctx: Context, scope: list[int]) -> None:
        ctx.count("closed", len(scope))


class Mismatched(Batchable[int]):
    def start(self, ctx: Context) -> list[str]:  # type: ignore[override]
        return []

    def execute(self, ctx: Context, scope: list[str]) -> None: ...  # type: ignore[override]


@app.future(queue="mail")
def notify(user_id: int, *, urgent: bool = False) -> bool:
    return urgent


@app.scheduled(fixed_delay="30s", initial_delay="10s")
def send_mail() -> None: ...


@app.on_error
def alert(error: JobError) -> None: ...


async def produce() -> None:
    assert_type(notify(7), bool)
    assert_type(notify.enqueue(7, urgent=True), str)
    assert_type(app.schedule("A", FixedRate("1m"), notify.job(7), overlap="skip"), str)
    assert_type(app.jobs.wait(app.execute_batch(CloseCases(), scope=50)), JobRecord)
    assert_type(await app.aio.enqueue(SendReport(closed=1), delay="5m"), str)
    assert_type(Harness(app).enqueued(SendReport), list[SendReport])

    notify.enqueue("seven")  # type: ignore[arg-type]
    SendReport(closed="three")  # type: ignore[arg-type]
    SendReport(clsoed=3)  # type: ignore[call-arg]
    app.enqueue(SendReport(closed=1), delay=5)  # type: ignore[arg-type]
    app.execute_batch(SendReport(closed=1))  # type: ignore[arg-type]
    await app.aio.enqueue(SendReport(closed=1), on_quota="drop")  # type: ignore[arg-type]
