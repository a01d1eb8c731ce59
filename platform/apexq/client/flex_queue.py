from collections.abc import Callable

from apexq.client.lookup import Lookup
from apexq.records import JobRecord
from apexq.store import Store


class FlexQueue:
    """The batches that wait for a slot."""

    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def move_to_front(self, job_id: str) -> None:
        self._store().jobs.move(self._lookup.job(job_id), "front")

    def move_to_end(self, job_id: str) -> None:
        self._store().jobs.move(self._lookup.job(job_id), "end")

    def move_before(self, job_id: str, other_id: str) -> None:
        self._store().jobs.move(self._lookup.job(job_id), "before", self._lookup.job(other_id))

    def move_after(self, job_id: str, other_id: str) -> None:
        self._store().jobs.move(self._lookup.job(job_id), "after", self._lookup.job(other_id))

    def list(self) -> list[JobRecord]:
        """In the order in which they wait. One whose tenant holds no slot may go first."""
        return list(self._store().jobs.flex_queue())
