"""Runs an app's jobs on the test's own thread, through the code that workers and beats use."""

import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, TypeVar, cast
from uuid import uuid4

from apexq import ApexqError, App, Future, InvalidState, Job, TriggerState
from apexq.databases import outbox, receipts
from apexq.store import Connection, Store
from apexq.store.connection import present
from apexq.store.private_run import own_outbox_rows
from apexq.store.upkeep import Tick
from apexq.times import SECOND, Duration, duration_ms, instant_ms
from apexq_beat.beat import LOCK
from apexq_beat.declarations import Declarations
from apexq_beat.duties.firing import Firing
from apexq_beat.duties.syncing import Syncing
from apexq_testkit import context
from apexq_testkit.private_redis import empty_database
from apexq_testkit.replay import run_twice
from apexq_workers.prefork.host import ProcessHost
from apexq_workers.prefork.turn import Turn
from apexq_workers.steps import propagation
from apexq_workers.steps.step import Step
from apexq_workers.verdicts import Verdict, log_verdict

J = TypeVar("J", bound=Job)

_BEAT = "harness"


class EndlessChain(ApexqError):
    """Jobs kept making more jobs while the clock stood still, for more than `max_steps` steps."""


class CeleryTask(NamedTuple):
    """A task that an adopted Celery app would have sent."""

    name: str
    """The task's name."""
    args: tuple[Any, ...]
    """Its positional arguments."""
    kwargs: dict[str, Any]
    """Its keyword arguments."""


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Without reading the old value, which may be made on first use."""
    own = vars(owner)
    before, own[name] = {name: own[name]} if name in own else {}, value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


class Harness:
    """Runs an app's jobs inside a test. Use it as `with Harness(app) as harness:`.

    Inside that block, the app uses a private Redis, and a clock that only `harness.advance` moves.
    Timeouts and the limits on CPU and memory still apply in real time.

    In an async test, call its methods through `asyncio.to_thread`, or through `sync_to_async` with
    Django.

    Args:
        app: The app.
        now: The time at which the clock starts. The default is the present.
        raise_errors: True raises a step's exception in the test, once it has been recorded. Pass
            False to test retries or error handlers.
        declared: True turns on the schedules in the app's decorators and settings.
        replay: True runs each step twice, as if its worker had died just before the commit. See
            `NotRepeatable`.
        limits: Limits to use in place of the app's own, such as `{"active_batches": 1}`.
        max_steps: How many steps may run while the clock stands still. Chunks that succeed do not
            count.

    Attributes:
        app: The app.
        raise_errors: The argument of that name, which you can change during the test.
        celery_tasks: What an adopted Celery app would have sent. It sends nothing during the test.
    """

    def __init__(
        self,
        app: App,
        now: datetime | None = None,
        *,
        raise_errors: bool = True,
        declared: bool = False,
        replay: bool = False,
        limits: Mapping[str, int | bool | str] | None = None,
        max_steps: int = 2000,
    ) -> None:
        self.app, self.raise_errors = app, raise_errors
        self._declared, self._replay, self._max_steps = declared, replay, max_steps
        self._now = instant_ms(now or datetime.now(UTC).replace(microsecond=0), "now")
        self._config = app.config.overridden(limits=limits or {})
        self._cleanup = ExitStack()
        self._is_open = False
        self.celery_tasks: list[CeleryTask] = []

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            address = cleanup.enter_context(empty_database())
            limits = self._config.load().limits
            connection = Connection(self.app.name, address, 5, limits, clock=lambda: self._now)
            cleanup.callback(connection.sockets.close)
            cleanup.enter_context(propagation.installed())
            self.app.import_jobs()
            cleanup.enter_context(_replaced(self.app, "store", Store(connection)))
            cleanup.enter_context(own_outbox_rows(self.app.name))
            cleanup.enter_context(context.not_collecting(self.app))
            if self.app.is_adopting:
                cleanup.enter_context(_replaced(self.app.celery, "send_task", self._catch_task))
            cleanup.callback(setattr, self, "_is_open", False)
            self._is_open = True
            if self._declared:
                syncing = Syncing(self.app.store, _BEAT, Declarations(self.app, self._config))
                while syncing.write_page(self._check_in().now):
                    pass
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def drain(self) -> None:
        """Run every step that is ready, and all that those make ready. The clock does not move.

        Raises:
            EndlessChain: More than `max_steps` steps ran.
        """
        steps = 0
        while step := self._run_next_step():
            is_progress = step.claim.chunk and step.outcome["outcome"] == "success"
            steps += not is_progress
            if steps > self._max_steps:
                raise EndlessChain(
                    f"Over {self._max_steps:,} steps ran while the clock stood still, the last of "
                    f"them {step.claim.name}'s. Give the chain an end or a delay, or raise "
                    f"max_steps."
                )

    def advance(self, by: Duration) -> None:
        """Move the clock, and run each delayed job, retry and schedule at its time.

        Args:
            by: How far to move it.

        Raises:
            EndlessChain: More than `max_steps` steps ran at one instant.
        """
        target = self._now + duration_ms(by, "The time to advance by")
        self.drain()
        while self._now < target:
            tick = self._check_in()
            self._now = min(filter(None, (tick.next_fire, tick.next_release, target)))
            self.drain()

    def stop_test(self) -> None:
        """Run each waiting trigger and each delayed job once, and then drain.

        It stands in for Apex's `Test.stopTest`. The clock does not move, so a `WaitFor` does not
        time out. Each trigger fires early for its next fire time, and does not fire for that time
        again.
        """
        self._sweep()
        self._check_in()
        for trigger in list(self._store.triggers.live()):
            record = trigger.record
            if record.state is TriggerState.WAITING and trigger.next and trigger.timing:
                following = trigger.timing.after(trigger.next)
                fire = present(
                    id=record.id, revision=trigger.revision, time=trigger.next, next=following
                )
                self._store.upkeep.fire(_BEAT, [fire])
        while self._store.upkeep.release(everything=True):
            pass
        self.drain()

    def enqueued(self, job: type[J] | Future[..., Any]) -> list[J]:
        """Return the jobs of one kind that have been submitted so far, oldest first.

        Args:
            job: A job class, or a `Future`.

        Raises:
            InvalidJob: The job is not registered with the app.
        """
        self._sweep()
        model = job.model if isinstance(job, Future) else job
        registry = self.app.registry
        definition = registry.for_class(model) or registry.named(model.__name__)
        records = reversed(list(self._open_app.jobs.list(name=definition.name)))
        stored = (self._store.jobs.stored_args(record.id) for record in records)
        return [cast(J, definition.fields.load(each)) for each in stored]

    @property
    def _open_app(self) -> App:
        if not self._is_open:  # or it would run jobs from the configured Redis
            raise InvalidState(
                "This Harness is not open. Use it as `with Harness(app) as harness:`."
            )
        return self.app

    @property
    def _store(self) -> Store:
        return self._open_app.store

    def _catch_task(self, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        self.celery_tasks.append(CeleryTask(name, tuple(args or ()), dict(kwargs or {})))
        return self.app.celery.AsyncResult(options.get("task_id") or str(uuid4()))

    def _check_in(self) -> Tick:
        return self._store.upkeep.check_in(_BEAT, "", None, LOCK, 15 * SECOND)

    def _run_next_step(self) -> Step | None:
        while queue := self._store.turns.next_queue() or self._do_the_beats_duties():
            turn = self._turn(queue)
            with ExitStack() as on_steps_loop:
                for database in self.app.own_databases.values():
                    on_steps_loop.enter_context(database.on_loop(turn.host.event_loop()))
                turn.run()
            if step := turn.step:
                if turn.verdict != "success":
                    self._resolve_doubts()
                if step.error and (self.raise_errors or isinstance(step.error, KeyboardInterrupt)):
                    raise step.error
                if remark := step.outcome.get("remark"):
                    self._remark(remark)
                return step
        return None

    def _turn(self, queue: str) -> "_OneStep":
        return _OneStep(self.app, queue, self._replay)

    def _remark(self, text: str) -> None:
        warnings.warn(text, stacklevel=4)

    def _do_the_beats_duties(self) -> str | None:
        """Returns the queue that then has the next step, if any does."""
        self._sweep()
        self._fire()
        if self.app.registry.error_handlers:  # a deadline may pass before any step has run
            self._store.turns.publish(self.app.registry.published)
        while self._store.upkeep.release():
            pass
        self._fire()  # those that waited for memory
        return self._store.turns.next_queue()

    def _sweep(self) -> None:
        """A test's own transaction may never commit, so that nothing was sent at once."""
        for name, database in self.app.databases.items():
            if name in outbox.databases_used.get(self._store, ()):
                with database.tables() as tables:
                    outbox.sweep(self.app, name, tables)

    def _resolve_doubts(self) -> None:
        for name, database in self.app.databases.items():
            if self._store.receipts.in_doubt(name):
                with database.tables() as tables:
                    receipts.resolve_doubts(self._store, name, tables)

    def _fire(self) -> None:
        while (due := self._check_in().next_fire) is not None and due <= self._now:
            Firing(self._store, _BEAT, lambda trigger, fire: None).fire(self._now)


class _TestsOwnProcess(ProcessHost):
    longest_wait = 2.0  # no parent would end a wait for a thread that cannot be stopped

    def __init__(self) -> None:
        super().__init__()
        self._outer_alarm: tuple[Any, tuple[float, float]] | None = None

    def set_alarm(self, seconds: float) -> None:
        """The test may have an alarm of its own. Threads other than the main one get no signals."""
        if threading.current_thread() is not threading.main_thread():
            return
        if not self._outer_alarm:
            self._outer_alarm = (
                signal.getsignal(signal.SIGALRM),
                signal.getitimer(signal.ITIMER_REAL),
            )
        super().set_alarm(seconds)

    def end_turn(self) -> None:
        if self._outer_alarm:
            signal.signal(signal.SIGALRM, self._outer_alarm[0])
            signal.setitimer(signal.ITIMER_REAL, *self._outer_alarm[1])


class _OneStep(Turn):
    def __init__(self, app: App, queue: str, is_replayed: bool) -> None:
        super().__init__(app, self.make_host(), queue)
        self.step: Step | None = None
        self.verdict: Verdict | None = None
        self._is_replayed = is_replayed

    def make_host(self) -> ProcessHost:
        return _TestsOwnProcess()

    def is_over(self) -> bool:
        return True

    def perform(self, step: Step) -> Step:
        if not self._is_replayed:
            return super().perform(step)
        return run_twice(self.app, self.host, self.token, step.claim)

    def report(self, step: Step, verdict: Verdict) -> None:
        log_verdict(step, verdict, with_traceback=False)  # the test gets the exception itself
        if verdict == "dropped" and isinstance(step.error, InvalidState):
            step.error = None  # it only learned, as it was about to commit, that it was aborted
        self.step, self.verdict = step, verdict
