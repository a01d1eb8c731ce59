from collections.abc import Callable

from apexq.names import any_id
from apexq.records import JobRecord
from apexq.store import Store


class FlexQueue:
    """The batches that wait for a slot."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store

    def move_to_front(self, job_id: str) -> None:
        self._store().jobs.move(any_id(job_id), "front")

    def move_to_end(self, job_id: str) -> None:
        self._store().jobs.move(any_id(job_id), "end")

    def move_before(self, job_id: str, other_id: str) -> None:
        self._store().jobs.move(any_id(job_id), "before", any_id(other_id))

    def move_after(self, job_id: str, other_id: str) -> None:
        self._store().jobs.move(any_id(job_id), "after", any_id(other_id))

    def list(self) -> list[JobRecord]:
        """In the order in which they wait. One whose tenant holds no slot may go first."""
        return list(self._store().jobs.flex_queue())
