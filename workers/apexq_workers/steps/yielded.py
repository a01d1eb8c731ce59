"""Decides which of the Checkpoints that a batch's `start` yields can be made."""

from collections.abc import Callable

from apexq import Checkpoint


class YieldedCheckpoints:
    """A buffer between a Checkpoint's creation and its arrival may let the step run ahead.

    If the step has meanwhile submitted, counted or written anything, nobody can tell on which side
    of the checkpoint that belongs. The checkpoint is then skipped, which only loses progress.
    """

    def __init__(self, position: Callable[[], object]) -> None:
        self._position = position
        self._created = self._arrived = 0
        self._is_in_order = True

    def describe_position(self) -> object:
        self._created += 1
        return self._created, self._position()

    def can_make(self, checkpoint: Checkpoint) -> bool:
        if not isinstance(checkpoint.position, tuple):
            return False  # it comes from another thread, which may be any way ahead
        number, position = checkpoint.position
        self._arrived += 1
        self._is_in_order = self._is_in_order and number == self._arrived
        return self._is_in_order and checkpoint.value is not None and position == self._position()
