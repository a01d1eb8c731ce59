"""Closes a store for a move or a restore. See setup/close.lua.

A command that was killed leaves its stores closed, and the next one takes over. The token makes a
command that is in fact still alive fail from then on.
"""

from collections.abc import Collection
from typing import Literal

from apexq.errors import InvalidState
from apexq.store.audit import entry
from apexq.store.connection import Connection, Reply

Stage = Literal["open", "filling", "leaving", "left", "restoring"]
TAKEN_OVER = "Another move or restore has taken over."


class Closing:
    def __init__(self, connection: Connection, token: str) -> None:
        self.connection, self.token = connection, token

    def found(self) -> Reply:
        """Its `born`, `stage` and `reason`. Raises if it is open, and unfit for use."""
        if "closed" not in self.connection.seed():
            self.connection.check()
        reply = self.connection.seed()
        return {"born": reply["born"], "stage": "open", **reply.get("closed", {})}

    def close(self, stage: Stage, reason: str, takes_over: Collection[Stage] = ()) -> str:
        """Returns the stored state."""
        closure = {"token": self.token, "stage": stage, "reason": reason}
        how = {"closure": closure, "is_to_be_replaced": stage == "filling"}
        return str(self._run("close", takes_over=dict.fromkeys(takes_over, True), **how)["state"])

    def reopen(self) -> None:
        self._run("close", takes_over={"open": True})

    def arrive(self, state: str, lease: int, is_restore: bool) -> None:
        audit = entry("restore" if is_restore else "move", "app")
        self._run("arrive", state=state, lease=lease, is_restore=is_restore, audit=audit)
        self.connection.born = None  # it is now that of the store which has arrived

    def _run(self, script: str, **args: object) -> Reply:
        reply = self.connection.setup(script, True, token=self.token, **args)
        where = f"{self.connection.app_name!r} in Redis at {self.connection.address}"
        match reply.get("refused"):
            case "in_use":
                raise InvalidState(
                    f"{reply['process']} is running for {where}. Stop all of its workers and beats "
                    f"first. One that was killed counts as running for up to a minute."
                )
            case "not_empty":
                raise InvalidState(
                    f"There are jobs, schedules or plans of {where} already, which would be lost. "
                    f"Set redis_url to another Redis or another database number."
                )
            case "stage":
                why = reply.get("reason", TAKEN_OVER)
                raise InvalidState(f"This cannot be done to {where} now. {why}")
        return reply
