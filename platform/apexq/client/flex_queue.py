from collections.abc import Callable

from apexq.client.lookup import Lookup
from apexq.records import JobRecord
from apexq.store import Store


class FlexQueue:
    """The calls of `app.flex_queue`, which holds the batches that wait for a slot."""

    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def move_to_front(self, job_id: str) -> None:
        """Move a batch to the front of the flex queue.

        Args:
            job_id: The batch's id.

        Raises:
            NotFound: The job is not in the flex queue.
        """
        self._store().jobs.move(self._lookup.job(job_id), "front")

    def move_to_end(self, job_id: str) -> None:
        """Move a batch to the end of the flex queue.

        Args:
            job_id: The batch's id.

        Raises:
            NotFound: The job is not in the flex queue.
        """
        self._store().jobs.move(self._lookup.job(job_id), "end")

    def move_before(self, job_id: str, other_id: str) -> None:
        """Move a batch to just before another.

        Args:
            job_id: The id of the batch to move.
            other_id: The id of the other batch.

        Raises:
            NotFound: One of them is not in the flex queue.
        """
        self._store().jobs.move(self._lookup.job(job_id), "before", self._lookup.job(other_id))

    def move_after(self, job_id: str, other_id: str) -> None:
        """Move a batch to just after another.

        Args:
            job_id: The id of the batch to move.
            other_id: The id of the other batch.

        Raises:
            NotFound: One of them is not in the flex queue.
        """
        self._store().jobs.move(self._lookup.job(job_id), "after", self._lookup.job(other_id))

    def list(self) -> list[JobRecord]:
        """Return the batches that wait for a slot, in their order.

        Each active batch holds a slot. A free slot goes to the first waiting batch whose tenant has
        no active batch. If there is no such batch, it goes to the first in the list.

        A pause, a backoff, a throttle, the quota or the lack of a worker can hold up an active
        batch. That batch gives its slot to one that can run, and later waits at the front of the
        list.
        """
        return list(self._store().jobs.flex_queue())
