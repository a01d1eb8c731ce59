"""Runs apexq's Lua scripts on Redis.

Every script is safe to send twice, so a call that fails with a temporary error is sent again.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import redis
from pydantic_core import from_json, to_json
from redis.exceptions import NoPermissionError

from apexq.errors import ScriptFailed, StoreUnavailable, UnsuitableStore, UpgradePending
from apexq.logs import EventLog
from apexq.settings.schema import Limits
from apexq.store import failures
from apexq.store.address import RedisAddress
from apexq.store.cluster import Keyspace
from apexq.store.refusals import error_for
from apexq.store.replicas import Replicas
from apexq.store.scripts import library
from apexq.store.server import Server
from apexq.store.suitability import ServerReport, judge

T = TypeVar("T")
Reply = dict[str, Any]
# The store is closed during an upgrade or a repair, and a call normally waits for it to open. A
# function of this type answers in the script's place. It returns None if the store has opened.
IfClosed = Callable[[], Reply | None]

log = EventLog("apexq.store")

# These scripts skip WAIT, because no caller is promised that their writes last. If a failover
# loses such a write, it is made again or a later write replaces it.
_UNREPORTED = frozenset(
    {
        *("check_in", "check_out", "declare", "fire", "note", "note_memory", "publish"),
        *("pass_on", "recover", "release", "renew", "rewind", "take_unsent", "trim", "listen"),
    }
)
# The caller of these is told that its jobs are safe, so they are refused during a failover.
_SUBMITS = frozenset({"transitions/submit", "setup/hold"})
_patience: ContextVar[float | None] = ContextVar("apexq.patience", default=None)


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Calls in this block retry temporary errors for this long, instead of for `redis_timeout`."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


def patient_context(seconds: float) -> Context:
    """An otherwise empty context, in which calls have that `patience`."""
    context = Context()
    context.run(_patience.set, seconds)
    return context


def present(**values: Any) -> Any:
    """Drop the values that are None, because Lua would read JSON's null as a true value."""
    return {name: value for name, value in values.items() if value is not None}


def limits_for_lua(limits: Limits) -> dict[str, int]:
    return limits.model_dump(exclude_none=True)


class Connection:
    """One app's access to Redis. It is safe across threads and forks, and connects on first use."""

    def __init__(
        self,
        app_name: str,
        address: RedisAddress,
        timeout: float,
        limits: Limits,
        clock: Callable[[], int] | None = None,
        confirm_replicas: int | None = None,
    ) -> None:
        self.app_name, self.address = app_name, address
        # A socket gets half of the timeout. If it was dropped silently, there is then time left to
        # try again on a new one.
        self.server = Server(Keyspace(address, app_name), timeout / 2)
        self.sockets = self.server.sockets
        self._replicas = Replicas(self.server, confirm_replicas, int(min(1000, 400 * timeout)))
        self.timeout, self._limits, self._clock = timeout, limits, clock
        # This identifies the store that was last checked. Each call sends it, so that a script can
        # notice that Redis has since been emptied or replaced, and ask for a new check.
        self.born: str | None = None

    def transition(self, name: str, if_closed: IfClosed | None = None, /, **args: Any) -> Reply:
        return self._run(f"transitions/{name}", args, if_closed, name not in _UNREPORTED)

    def query(self, name: str, if_closed: IfClosed | None = None, /, **args: Any) -> Reply:
        return self._run(f"queries/{name}", args, if_closed)

    def setup(self, name: str, /, must_last: bool = False, **args: Any) -> Reply:
        """Run a setup script. Unlike the others, these work on a store that is closed."""
        return self._evaluate(f"setup/{name}", args, must_last)

    def seed(self) -> Reply:
        """Initialise an empty store, and return its format and limits."""
        return self.setup("seed", limits=limits_for_lua(self._limits), born=self.born)

    def check(self) -> ServerReport:
        """Raise if the server or its stored format is unsuitable. Initialise an empty store."""
        try:
            info = self.persist(self.server.send, b"INFO").decode()
        except redis.ResponseError as error:  # For example, the URL's database does not exist.
            raise UnsuitableStore(
                f"Redis at {self.address} answers: {error}. Check redis_url."
            ) from None
        report = judge(info, self.address.may_be_cluster)
        if report.faults:
            raise UnsuitableStore(
                f"Redis at {self.address} is unsuitable. {' '.join(report.faults)}"
            )
        found = self.seed()
        self._require_format(found)
        if self.born is None:
            for warning in report.warnings:
                log(logging.WARNING, "store.unsafe", redis=str(self.address), problem=warning)
        self.born = found["born"]
        return report

    def fsync_policy(self) -> str | None:
        """The server's appendfsync setting, or None if the server does not allow CONFIG."""
        try:
            setting: Any = self.server.send(b"CONFIG", b"GET", b"appendfsync")
        except redis.RedisError:
            return None
        return setting[1].decode() if setting else None

    def microseconds(self) -> int:
        """Redis's own clock. It can be read while the store is closed."""
        seconds, fraction = self.persist(self.server.send, b"TIME")
        return int(seconds) * 10**6 + int(fraction)

    def is_on_cluster(self) -> bool:
        return self.persist(self.server.keyspace.is_cluster, self.timeout / 2)

    def are_replicas_missing(self) -> bool:
        """True if the primary has had a replica, and none confirms a write now."""
        self.setup("mark", must_last=True)
        return self._replicas.are_missing

    def watch_replicas(self) -> None:
        self.persist(self._replicas.watch)

    def _require_format(self, found: Reply) -> None:
        holds = f"Redis at {self.address} holds {self.app_name!r}"
        formats = f"in format {found['format']}, and this release reads format {found['supported']}"
        if found["format"] > found["supported"]:
            raise UnsuitableStore(f"{holds} {formats}. Upgrade apexq here.")
        if "closed" in found:
            raise UnsuitableStore(f"{holds}, but is closed. {found['closed']['reason']}")
        if found["rebuilding"]:
            raise UpgradePending(
                f"{holds}, which is being upgraded or repaired. Try again shortly, and see that a "
                f"beat of this release is running, which finishes that."
            )
        if found["format"] < found["supported"]:
            waits = f" The upgrade waits for {running_steps(found)}." if found["running"] else ""
            raise UpgradePending(
                f"{holds} {formats}. Start a beat or a worker of this release, which upgrades it."
                + waits
            )

    def _run(
        self, script: str, args: dict[str, Any], if_closed: IfClosed | None, must_last: bool = False
    ) -> Reply:
        while self.born is None or "unfamiliar" in (
            reply := self._evaluate(script, args, must_last)
        ):
            try:
                self.check() if if_closed else self.persist(self.check)
            except UpgradePending:
                if not if_closed:
                    raise
                if (answer := if_closed()) is not None:
                    reply = answer
                    break
        if reply.pop("wants_memory", False):
            try:
                self._report_memory()
            except (StoreUnavailable, UnsuitableStore):
                # The script has run, so its caller must still get the reply. But if it found Redis
                # full, it went by an old measurement, and this error is the likelier cause.
                if reply.get("refused") == "full":
                    raise
        if "refused" in reply:
            raise error_for(reply)
        return reply

    def _report_memory(self) -> None:
        """Asks how full Redis is on behalf of the scripts, which some services do not let ask."""
        info = self.persist(self.server.send, b"INFO", b"memory").decode()
        self._evaluate("transitions/note_memory", {"info": info})

    def _evaluate(self, script: str, args: dict[str, Any], must_last: bool = False) -> Reply:
        attachments = args.get("attachments", ())
        if "attachments" in args or None in args.values():
            args = present(**args | {"attachments": None})
        now = b"%d" % self._clock() if self._clock else b""
        arguments = (to_json(args), self.born or "", now, *attachments)
        try:
            if must_last:
                answer = self.persist(self._replicas.call, script, arguments, script in _SUBMITS)
            else:
                answer = self.persist(self.server.call, script, arguments)
        except redis.ResponseError as error:
            raise ScriptFailed(f"{script}.lua failed: {library().locate(str(error))}") from None
        if type(answer) is list:
            reply: Reply = from_json(answer[0])
            reply["attachments"] = answer[1:]
        else:
            reply = from_json(answer)
        if "damage" in reply:
            for problem in reply.pop("damage"):
                log(logging.ERROR, "store.damaged", problem=problem)
        return reply

    def persist(self, send: Callable[..., T], *args: object) -> T:
        """Calls `send` again after each temporary error, until the caller's patience runs out."""
        started, pause = time.monotonic(), 0.01
        while True:
            try:
                return send(*args)
            except (redis.AuthenticationError, NoPermissionError) as error:
                raise UnsuitableStore(
                    f"Redis at {self.address} refused this client: {error} "
                    f"Check the user and password in redis_url, and the user's ACL."
                ) from None
            except UpgradePending:
                if self._is_out_of_patience(started, pause):
                    raise
            except redis.RedisError as error:
                if not failures.is_temporary(error):
                    raise
                if self._is_out_of_patience(started, pause):
                    raise StoreUnavailable(failures.explain(error, self.address)) from None
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _is_out_of_patience(self, started: float, pause: float) -> bool:
        patient_for = _patience.get()
        limit = self.timeout if patient_for is None else patient_for
        return time.monotonic() + pause - started > limit


def running_steps(reply: Mapping[str, Any]) -> str:
    """The steps of old workers that an upgrade waits for, in words."""
    more = reply["running"] - len(reply["steps"])
    return ", ".join(reply["steps"]) + (f" and {more:,} more" if more else "")
