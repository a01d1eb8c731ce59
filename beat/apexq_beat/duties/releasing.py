"""Admits the steps whose delay is over, and those for which there is quota again."""

from apexq.store import Store
from apexq.store.upkeep import Tick
from apexq_beat.duties import Routine


class Releasing(Routine):
    def __init__(self, store: Store, interval: int) -> None:
        super().__init__(interval)
        self._store = store

    def run(self, tick: Tick) -> float:
        if tick.next_release is None:
            return super().run(tick)
        if tick.next_release <= tick.now:
            self.do_page()
            return tick.now
        return min(tick.next_release, super().run(tick))

    def do_page(self) -> bool:
        return self._store.upkeep.release()
