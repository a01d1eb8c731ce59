"""A beat's side of the two-phase commit, which lua/features/receipts.lua explains."""

from collections.abc import Sequence

from apexq.store.connection import Connection


class ReceiptStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def in_doubt(self, database: str) -> list[str]:
        """The receipts of some of the steps that wait for an answer from this database."""
        return list(self._connection.query("receipts", database=database)["receipts"])

    def resolve(self, receipt: str, is_committed: bool) -> str | None:
        """Returns the job's id, unless its step was no longer in doubt."""
        reply = self._connection.transition("resolve", receipt=receipt, is_committed=is_committed)
        return reply.get("job_id")

    def needed(self, receipts: Sequence[str]) -> set[str]:
        """Those whose rows may not be deleted yet."""
        return set(self._connection.query("receipts", among=receipts)["receipts"])
