"""Runs apexq's Lua scripts on Redis.

Every script is safe to send twice, so a call that fails with a temporary error is sent again.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import hiredis
import redis
from pydantic_core import from_json, to_json
from redis.exceptions import MasterDownError, NoPermissionError, OutOfMemoryError, ReadOnlyError

from apexq.errors import ScriptFailed, StoreUnavailable, UnsuitableStore, UpgradePending
from apexq.logs import EventLog
from apexq.settings.schema import Limits
from apexq.store.address import RedisAddress
from apexq.store.refusals import error_for
from apexq.store.replicas import Replicas, TooFewReplicas
from apexq.store.scripts import library
from apexq.store.sockets import Sockets
from apexq.store.suitability import ServerReport, judge

T = TypeVar("T")
Reply = dict[str, Any]
# The store is closed during an upgrade or a repair, and a call normally waits for it to open. A
# function of this type answers in the script's place. It returns None if the store has opened.
IfClosed = Callable[[], Reply | None]

pack_command: Callable[[Any], bytes] = hiredis.pack_command

_read_reply = methodcaller("read_response")

log = EventLog("apexq.store")

_TEMPORARY_ERRORS = (
    redis.ConnectionError,  # This includes LOADING, which a server answers while it starts.
    redis.TimeoutError,
    redis.InvalidResponse,
    MasterDownError,
    ReadOnlyError,
    OutOfMemoryError,
    TooFewReplicas,
)
# redis-py has no class for these error codes, so it leaves them at the start of the message.
# It strips every code for which it has a class, so such a code would never match here.
_TEMPORARY_REFUSALS = ("BUSY ", "MISCONF ", "NOREPLICAS ")
# These scripts skip WAIT, because no caller is promised that their writes last. If a failover
# loses such a write, it is made again or a later write replaces it.
_UNREPORTED = frozenset(
    {
        *("check_in", "check_out", "declare", "fire", "note", "note_memory", "publish"),
        *("recover", "release", "renew", "rewind", "trim"),
    }
)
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
        self.sockets = Sockets(address, timeout / 2)
        ask = partial(self._send, b"INFO", b"replication")
        self._replicas = Replicas(confirm_replicas, address, ask, reconnect=self.sockets.close)
        self._wait_ms = b"%d" % min(1000, 400 * timeout)
        self._timeout, self._limits, self._clock = timeout, limits, clock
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
        limits, prefix = limits_for_lua(self._limits), self.address.list_prefix
        return self.setup("seed", limits=limits, list_prefix=prefix, born=self.born)

    def check(self) -> ServerReport:
        """Raise if the server or its stored format is unsuitable. Initialise an empty store."""
        try:
            report = judge(self._persist(self._send, b"INFO").decode())
        except redis.ResponseError as error:  # For example, the URL's database does not exist.
            raise UnsuitableStore(
                f"Redis at {self.address} answers: {error}. Check redis_url."
            ) from None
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
            setting: Any = self._send(b"CONFIG", b"GET", b"appendfsync")
        except redis.RedisError:
            return None
        return setting[1].decode() if setting else None

    def _require_format(self, found: Reply) -> None:
        holds = f"Redis at {self.address} holds {self.app_name!r}"
        formats = f"in format {found['format']}, and this release reads format {found['supported']}"
        if found["format"] > found["supported"]:
            raise UnsuitableStore(f"{holds} {formats}. Upgrade apexq here.")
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
                self.check() if if_closed else self._persist(self.check)
            except UpgradePending:
                if not if_closed:
                    raise
                if (answer := if_closed()) is not None:
                    reply = answer
                    break
        if reply.pop("wants_memory", False):
            info = self._persist(self._send, b"INFO", b"memory").decode()
            self._evaluate("transitions/note_memory", {"info": info})
        if "refused" in reply:
            raise error_for(reply)
        return reply

    def _evaluate(self, script: str, args: dict[str, Any], must_last: bool = False) -> Reply:
        args = present(**args) if None in args.values() else args.copy()
        attachments = args.pop("attachments", ())
        command = (
            b"FCALL",
            library().functions[script],
            b"0",
            self.app_name,
            to_json(args),
            self.born or "",
            b"%d" % self._clock() if self._clock else b"",
            *attachments,
        )
        try:
            answer = self._persist(self._call, command, must_last)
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

    def _call(self, command: tuple[Any, ...], must_last: bool) -> Any:
        replicas = must_last and self._replicas.to_wait_for()
        try:
            return self._send(*command, replicas=replicas)
        except redis.ResponseError as error:
            if str(error) != "Function not found" and not _is_unknown_command(error):
                raise
        try:
            self._send(b"FUNCTION", b"LOAD", b"REPLACE", library().source)
            return self._send(*command, replicas=replicas)
        except redis.ResponseError as error:
            if not _is_unknown_command(error):
                raise
        raise UnsuitableStore(
            f"Redis at {self.address} is unsuitable. It lacks FUNCTION LOAD or FCALL; use Redis "
            f"7.0 or later, or Valkey, on a service that allows them."
        )

    def _send(self, *command: bytes | str, replicas: int = 0) -> Any:
        """Send one command, and wait until `replicas` replicas have confirmed its writes."""
        request = pack_command(command)
        if not replicas:
            return self.sockets.send(request, _read_reply)
        reply, confirmed = self.sockets.send(request + self._waiting(replicas), _read_confirmed)
        if self._replicas.is_settled_by(confirmed):
            return reply
        return self._send(*command, replicas=self._replicas.to_wait_for())

    def _waiting(self, replicas: int) -> bytes:
        """The commands that follow a script to wait for the replicas.

        WAIT covers only the writes made on its own connection. A script that is sent again on a new
        connection writes nothing, so WAIT alone would confirm nothing. PUBLISH is replicated, so it
        gives WAIT a write that comes after those of the first attempt.
        """
        mark = pack_command((b"PUBLISH", f"apexq:{self.app_name}:written", b""))
        return mark + pack_command((b"WAIT", replicas, self._wait_ms))

    def _persist(self, send: Callable[..., T], *args: object) -> T:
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
                if not _is_temporary(error):
                    raise
                if self._is_out_of_patience(started, pause):
                    raise StoreUnavailable(
                        f"Redis at {self.address} is unavailable: {str(error).rstrip('.')}. "
                        + self._advice(error)
                    ) from None
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _advice(self, error: redis.RedisError) -> str:
        if isinstance(error, TooFewReplicas):
            return "Check its replicas, or lower that setting."
        if isinstance(error, OutOfMemoryError):
            return (
                "Its memory is full, so it cannot load the function library that this release of "
                "apexq needs. Raise maxmemory, or free memory by deleting other programs' keys."
            )
        if isinstance(error, MasterDownError | ReadOnlyError):
            return (
                "It is a replica, and apexq needs the primary. Wait for the failover to end, or "
                "point redis_url at the primary."
            )
        start = " `apexq dev` starts one." if self.address.is_loopback else ""
        return f"Check that it is running, and that redis_url is right.{start}"

    def _is_out_of_patience(self, started: float, pause: float) -> bool:
        patient_for = _patience.get()
        limit = self._timeout if patient_for is None else patient_for
        return time.monotonic() + pause - started > limit


def running_steps(reply: Mapping[str, Any]) -> str:
    """The steps of old workers that an upgrade waits for, in words."""
    more = reply["running"] - len(reply["steps"])
    return ", ".join(reply["steps"]) + (f" and {more:,} more" if more else "")


def _is_temporary(error: redis.RedisError) -> bool:
    return isinstance(error, _TEMPORARY_ERRORS) or str(error).startswith(_TEMPORARY_REFUSALS)


def _is_unknown_command(error: redis.ResponseError) -> bool:
    """True if the server lacks or forbids the command, which each service words differently.

    An error that has its own class or a temporary code means something else, whatever its words.
    For example, a full Redis answers "command not allowed when used memory > 'maxmemory'".
    """
    words = str(error).lower()
    return (
        type(error) is redis.ResponseError
        and not _is_temporary(error)
        and "user_function" not in words  # An error inside a script names its line this way.
        and re.search("unknown (sub)?command|unsupported|not (support|allow|avail)", words)
        is not None
    )


def _read_confirmed(link: Any) -> tuple[Any, int | None]:
    """The reply, and how many replicas confirmed it; or None if the server does not allow WAIT."""
    reply = link.read_response()
    link.read_response()  # This is the reply to PUBLISH.
    try:
        return reply, int(link.read_response())
    except redis.ResponseError as error:
        # WAIT also fails on a server that has just become a replica. Then nothing was confirmed.
        is_forbidden = _is_unknown_command(error) or isinstance(error, NoPermissionError)
        return reply, None if is_forbidden else 0
