"""Deletes what retention no longer keeps."""

import time

from apexq.store import Store
from apexq.times import SECOND
from apexq_beat.declarations import Declarations
from apexq_beat.duties import Routine


class Trimming(Routine):
    def __init__(self, store: Store, declarations: Declarations) -> None:
        super().__init__(5 * SECOND)
        self._store, self._declarations = store, declarations

    def do_page(self) -> bool:
        own_clock = int(time.time() * SECOND)  # in case that of Redis has jumped ahead
        return self._store.upkeep.trim(self._declarations.settings.retention, own_clock)
