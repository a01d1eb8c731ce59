"""A beat's side of the store: the lock, firing, and the duties that keep work moving."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import redis

from apexq.logs import EventLog
from apexq.settings.schema import Limits, Retention
from apexq.store.connection import Connection, Reply, limits_for_lua, present
from apexq.store.jobs import ScheduleCall

log = EventLog("apexq.store")

HISTORY_CUT = (
    "Redis is past 70% of its memory, so the records of ok jobs go after an hour, and not after "
    "retention.ok_jobs. Give it more memory, or lower retention.max_jobs."
)


class Tick(NamedTuple):
    now: int
    lock_until: int
    holds_lock: bool
    must_sync: bool = False
    must_rewind: bool = False
    must_recover: bool = False
    next_fire: int | None = None
    next_release: int | None = None
    fraction: float = 0.0  # how much of the millisecond `now` has passed


class DueTrigger(NamedTuple):
    """`record` is a Trigger of schedules/triggers.lua. It and `timing` may be damaged."""

    id: str
    due: int
    record: dict[str, Any]
    timing: str
    args: str = ""  # only of a Celery task


class CeleryMessage(TypedDict):
    list: str
    body: str


class UnsentFire(NamedTuple):
    """See features/schedules/unsent.lua."""

    name: str
    time: int
    args: str


class Fire(TypedDict):
    """See fire.lua."""

    id: str
    revision: int
    error: NotRequired[str]
    stands_still: NotRequired[bool]
    time: NotRequired[int]
    missed: NotRequired[int]
    last_missed: NotRequired[int]
    next: NotRequired[int]
    owed_until: NotRequired[int]
    first_asked: NotRequired[int]
    messages: NotRequired[list[CeleryMessage]]


class UpkeepStore:
    """Methods that do one page of work return whether there is more."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next_warning = 0.0

    def check_in(self, beat: str, digest: str, problem: str | None, lock: int, lease: int) -> Tick:
        about = present(digest=digest, problem=problem, silence=2 * lock)
        reply = self._connection.transition(
            "check_in", beat=beat, about=about, lock=lock, lease=lease
        )
        self._connection.watch_replicas()
        return Tick(**reply)

    def check_out(self, beat_or_worker: str) -> None:
        self._connection.transition("check_out", id=beat_or_worker)

    def due(self, until: int, count: int, since: int = 0, offset: int = 0) -> list[DueTrigger]:
        window = {"from": since, "to": until}
        reply = self._connection.query("due", **window, offset=offset, count=count)
        return [DueTrigger(*each) for each in reply["due"]]

    def fire(self, beat: str, fires: Sequence[Fire]) -> list[str]:
        """Returns the ids of the jobs that it made."""
        return list(self._connection.transition("fire", beat=beat, fires=fires)["fired"])

    def take_unsent(self, beat: str, last: UnsentFire | None, is_sent: bool) -> UnsentFire | None:
        report = last and {"name": last.name, "time": last.time, "is_sent": is_sent}
        reply = self._connection.transition("take_unsent", beat=beat, last=report)
        return UnsentFire(**reply["next"]) if "next" in reply else None

    def release(self, everything: bool = False) -> bool:
        return bool(self._connection.transition("release", everything=everything)["more"])

    def trim(self, retention: Retention, clock: int | None = None) -> bool:
        """With `clock`, the caller's own time, a record must be old by that too."""
        reply = self._connection.transition("trim", clock=clock, **retention.model_dump())
        if "cut" in reply and time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + 3600
            log(logging.WARNING, "history.cut", problem=HISTORY_CUT)
        return bool(reply["more"])

    def rewind(self, lease: int) -> bool:
        return bool(self._connection.transition("rewind", lease=lease)["more"])

    def declare(
        self,
        beat: str,
        limits: Limits,
        throttles: Mapping[str, Mapping[str, int]],
        schedules: Sequence[ScheduleCall] = (),
        remove: Sequence[str] = (),
        digest: str = "",
    ) -> list[str] | None:
        """Returns the names that triggers made by calls hold, or None if the lock was lost."""
        reply = self._connection.transition(
            "declare",
            beat=beat,
            limits=limits_for_lua(limits),
            throttles=throttles,
            schedules=schedules,
            remove=remove,
            digest=digest,
        )
        return None if "lost" in reply else list(reply["clashes"])

    def rebuild(self, lease: int, repair: bool = False) -> Reply:
        """Does one page of an upgrade, or of a repair. See setup/rebuild.lua for the reply."""
        return self._connection.setup("rebuild", lease=lease, repair=repair)

    def alarm(self) -> "Alarm":
        return Alarm(self._connection)


class Alarm:
    """A sleep that scripts can end early. Pub/sub, as Redis times blocking pops only to 100 ms."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pubsub: Any = None

    def sleep(self, seconds: float, holds_lock: bool) -> None:
        """Ends early if the lock is given up or, for its holder, if something falls due."""
        deadline = time.monotonic() + seconds
        try:
            if not self._pubsub:
                self._pubsub = redis.Redis(connection_pool=self._connection.sockets.pool).pubsub()
                self._pubsub.subscribe(self._connection.server.key("alarm"))
            while message := self._pubsub.get_message(timeout=max(deadline - time.monotonic(), 0)):
                if holds_lock or message["data"] != b"due":
                    break
            while self._pubsub.get_message():
                pass
        except (redis.RedisError, OSError):
            self.close()
            time.sleep(max(min(deadline - time.monotonic(), 0.1), 0))

    def close(self) -> None:
        pubsub, self._pubsub = self._pubsub, None
        if pubsub:
            pubsub.reset()
