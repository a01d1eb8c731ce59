"""Checks the id or name by which a call refers to a job or a trigger."""

from collections.abc import Callable

from apexq import names
from apexq.client.transaction import Transaction
from apexq.errors import NotFound
from apexq.store import Store


class Lookup:
    """Each method returns what it was given, for the caller to pass on to the store.

    The store knows nothing of what an open step or transaction has submitted, and would guess that
    the record has expired. So for those, this raises a NotFound that gives the real reason.
    """

    def __init__(
        self, store: Callable[[], Store], open_transaction: Callable[[], Transaction | None]
    ) -> None:
        self._store, self._open_transaction = store, open_transaction

    def job(self, job_id: str) -> str:
        names.any_id(job_id)
        return self._require_stored("job", "enqueue", job_id, self._store().jobs.status)

    def trigger(self, id_or_name: str) -> str:
        names.label(id_or_name, "A trigger's id or name")
        return self._require_stored("trigger", "schedule", id_or_name, self._store().triggers.get)

    def _require_stored(
        self, kind: str, op: str, subject: str, read: Callable[[str], object]
    ) -> str:
        if (transaction := self._open_transaction()) and transaction.has_call(op, subject):
            try:
                read(subject)  # A repeated job_id or a replaced trigger's name is stored already.
            except NotFound:
                raise NotFound(
                    f"The {kind} {subject!r} was submitted by this step or transaction, and is not "
                    f"stored yet. It exists once the step has succeeded, or once the transaction "
                    f"has ended. Make this call after that, for example from a later job."
                ) from None
        return subject
