"""The Harness as `apexq run` needs it: for a person at a debugger, with a real database."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from celery import Celery

from apexq import App, Job, JobRecord, JobStatus
from apexq.client.headers import stored_headers
from apexq.client.producer import Producer
from apexq.store import private_run
from apexq.store.turns import Claim
from apexq.times import MILLISECOND
from apexq_testkit.harness import CeleryTask, Harness, _OneStep
from apexq_testkit.private_redis import empty_database
from apexq_workers.prefork.host import ProcessHost
from apexq_workers.steps.step import Step

_OPEN = [status for status in JobStatus if not status.is_final]


@contextmanager
def local_run(load_app: Callable[[], App]) -> Iterator["LocalRun"]:
    """Nothing reaches the app's Redis, from before `load_app` is called.

    What is submitted on import or by a subprocess goes to a database of its own, where nothing
    runs it. Those are not the jobs that the user asked for, and their effects would be real.
    """
    unsent: list[CeleryTask] = []

    def catch(celery: Celery, name: str, args: Any = None, kwargs: Any = None, **_: Any) -> Any:
        unsent.append(CeleryTask(name, tuple(args or ()), dict(kwargs or {})))
        return celery.AsyncResult(str(uuid4()))

    with (
        empty_database() as aside,
        patch.dict(os.environ, private_run.environment(aside)),
        # The program's own Celery apps keep their brokers, which may be the app's Redis.
        patch.object(Celery, "send_task", catch),
        LocalRun(load_app()) as local,
    ):
        local.celery_tasks = unsent
        yield local


class LocalRun(Harness):
    """Open it with `local_run`."""

    def __init__(self, app: App) -> None:
        super().__init__(app, raise_errors=False)
        self._on_claim: Callable[[Claim], None] = lambda claim: None
        self._job_id: str | None = None
        self._chunk: int | None = None
        self._scope: int | None = None

    def submit(self, job: Job, like: JobRecord | None) -> None:
        """It gets the tenant and the headers of `like`."""
        call = self.app.prepare(job, {})
        if like and like.tenant and not self.app.registry.of(job).tenant_field:
            call["job"] = {**call["job"], "tenant": like.tenant}
        if like and like.headers:
            call["headers"] = stored_headers(like.headers)
        if self._scope:
            call["job"] = {**call["job"], "scope": self._scope}
        self._job_id = call["id"]
        self._store.jobs.submit([call])

    @contextmanager
    def only_chunk(self, batch: Job, number: int, records: list[Any]) -> Iterator[None]:
        """The batch that is submitted in this block runs one chunk, and none of its other methods.

        Its `finish` would take that one chunk for the whole batch.
        """

        def instead(name: str, value: object) -> Callable[..., object]:
            own = getattr(type(batch), name)
            return lambda job, ctx, *more: (
                value if ctx.job_id == self._job_id else own(job, ctx, *more)
            )

        self._chunk, self._scope = number, len(records)
        values = {"start": records, "finish": None, "finalize": None}
        methods: dict[str, Any] = {name: instead(name, value) for name, value in values.items()}
        with patch.multiple(type(batch), **methods):
            yield

    def count_strays(self) -> int:
        """The jobs that were submitted on import or by a subprocess."""
        outside = Producer(self.app.name, self.app.settings, ())
        outside.store = self.app.open_store()
        with closing(outside.store.connection.sockets):
            return outside.jobs.count()

    @property
    def has_ended(self) -> bool:
        return not any(self.app.jobs.list(status=_OPEN))

    def steps(
        self, on_claim: Callable[[Claim], None], on_wait: Callable[[timedelta, bool], None]
    ) -> Iterator[Step]:
        """Runs each step, and yields it. When none is ready, the clock moves to the next one.

        `on_wait` is told by how much, and whether that time really passes. It does for a throttle,
        because the service that the throttle protects is real.
        """
        self._on_claim = on_claim
        while True:
            while step := self._run_next_step():
                if not self._is_stand_in(step.claim):
                    yield step
            if self.has_ended or not (due := self._check_in().next_release):
                return
            waits = [job.wait for job in self.app.jobs.list(status=_OPEN) if job.wait]
            is_real = any(wait.reason == "throttle" for wait in waits)
            on_wait(length := (due - self._now) * MILLISECOND, is_real)
            if is_real:
                time.sleep(length.total_seconds())
            self._now = due

    def _is_stand_in(self, claim: Claim) -> bool:
        is_own = (claim.subject_id or claim.job_id) == self._job_id
        return bool(self._chunk and is_own and not claim.chunk)

    def _before_step(self, claim: Claim) -> None:
        if self._chunk and claim.chunk and claim.job_id == self._job_id:
            claim.chunk = self._chunk  # for ctx.chunk; the store goes by the claim's step_id
        if not self._is_stand_in(claim):
            self._on_claim(claim)

    # The rest replaces parts of the Harness.

    def _turn(self, queue: str) -> _OneStep:
        return _Announced(self.app, queue, self._before_step)

    def _remark(self, text: str) -> None:
        """The step has logged it."""

    def _fire(self) -> None:
        """A trigger that repeats would keep the run from ever ending."""


class _WithoutAlarm(ProcessHost):
    longest_wait = 2.0

    def set_alarm(self, seconds: float) -> None:
        """So no step times out, since nothing can tell for sure whether a debugger holds it."""


class _Announced(_OneStep):
    def __init__(self, app: App, queue: str, before_step: Callable[[Claim], None]) -> None:
        super().__init__(app, queue, is_replayed=False)
        self._before_step = before_step

    def make_host(self) -> ProcessHost:
        return _WithoutAlarm()

    def perform(self, step: Step) -> Step:
        self._before_step(step.claim)
        return super().perform(step)
