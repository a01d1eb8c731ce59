"""The changes that a step makes to its job. Each is kept, or the record says that it was not."""

from collections import deque
from contextlib import suppress
from numbers import Number

from apexq import App, Job
from apexq.jobs.definitions import Definition
from apexq.jobs.values import require_size
from apexq.store.turns import Claim, Outcome
from apexq_workers.steps.resuming import Saved

# A private attribute of any other type is taken for a client or a handle, which no step misses.
_DATA = (Number, str, bytes, list, tuple, set, dict, deque)


class Fields:
    """Making one loads the job, as the claim and its checkpoint have it."""

    def __init__(self, app: App, definition: Definition, claim: Claim, saved: Saved | None) -> None:
        self._app, self._definition, self._claim = app, definition, claim
        self._has_later_steps = claim.kind in ("start", "chunk")
        self.job: Job = definition.fields.load(claim.fields)
        # A Queueable's change matters to nobody, unless a finalizer would look for it.
        is_watched = self._has_later_steps or (definition.finalizer and claim.kind == "execute")
        self._as_submitted = None
        if is_watched and not definition.stateful:
            self._as_submitted = definition.fields.fingerprint(self.job)
        if saved and "fields" in saved:
            self.job = definition.fields.load(saved["fields"])
        has_private = self.job.__pydantic_private__ is not None
        self._private = _private_data(self.job) if has_private else None
        self._lost_private = saved and saved.get("private")

    def save_into(self, saved: Saved) -> str | None:
        """For a checkpoint. Returns the fields if they are to replace those of the job itself."""
        definition = self._definition
        if private := self._lost_private or self._changed_private():
            saved["private"] = private
        if definition.stateful:
            return self.to_keep()
        if not self._has_later_steps:
            fields = self.to_keep()
            if fields != self._claim.fields:
                saved["fields"] = fields
        return None

    def dropped_change(self) -> str | None:
        """In words, if there is one."""
        definition, name = self._definition, self._definition.name
        if self._as_submitted and self._as_submitted != definition.fields.fingerprint(self.job):
            reader = "each step" if self._has_later_steps else "finalize"
            other_way = "Add up with ctx.count, or use" if self._has_later_steps else "Use"
            return (
                f"A change to the fields of {name} was dropped, since {reader} gets them as they "
                f"were submitted. {other_way} @app.job(stateful=True)."
            )
        if private := self._lost_private or (self._has_later_steps and self._changed_private()):
            return (
                f"A change to {name}.{private} was dropped, since a private attribute lasts for "
                f"one attempt at one step. To keep it, make it a field of a stateful job."
            )
        return None

    def for_finalizer(self) -> Outcome:
        """Of a step that has failed, and so may have left them in any state."""
        definition = self._definition
        with suppress(Exception):
            if definition.finalizer and self._claim.kind == "execute":
                if definition.stateful:
                    return {"last_fields": self.to_keep()}
                if why := self.dropped_change():
                    return {"remark": why}
        return {}

    @property
    def job_bytes(self) -> float:
        """The most that fields, a result or a checkpoint may take."""
        return self._app.store.overview.limits().job_bytes

    def to_keep(self) -> str:
        stored = self._definition.fields.dump(self.job)
        require_size(stored, f"The fields of {self._definition.name}", self.job_bytes)
        return stored

    def _changed_private(self) -> str | None:
        if self._private is None:
            return None
        now = _private_data(self.job)
        return next((name for name in now if now[name] != self._private.get(name)), None)


def _private_data(job: Job) -> dict[str, str]:
    private = job.__pydantic_private__ or {}
    return {name: repr(value) for name, value in private.items() if isinstance(value, _DATA)}
