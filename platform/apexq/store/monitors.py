"""What keeps a monitor of Celery's events, such as Flower, in step with the workers."""

import re
from collections.abc import Iterable

from apexq.store.connection import Connection

# The id under which workers show an attempt of a step to Celery.
_TASK_ID = re.compile(r"([^~]+)~(\w+)~(\d{1,9})\.(\d{1,9})", re.ASCII)
_PAGE = 200


class MonitorStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def listen(self, milliseconds: int) -> None:
        """Workers that start within that time send the events of their steps from the first."""
        self._connection.transition("listen", silence=milliseconds)

    def is_listened_to(self) -> bool:
        return bool(self._connection.query("listened_to")["is_listened_to"])

    def stopped(self, task_ids: Iterable[str]) -> set[str]:
        """Those that stand for steps, and are no longer running."""
        steps, stopped = list(filter(None, map(_TASK_ID.fullmatch, task_ids))), set[str]()
        for start in range(0, len(steps), _PAGE):
            attempts = {each[0]: _attempt(*each.groups()) for each in steps[start : start + _PAGE]}
            stopped.update(self._connection.query("stopped", attempts=attempts)["names"])
        return stopped


def _attempt(job: str, label: str, generation: str, attempt: str) -> dict[str, object]:
    return {"job": job, "label": label, "generation": int(generation), "attempt": int(attempt)}
