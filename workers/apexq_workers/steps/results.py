"""`ctx.results` and `ctx.chunk_results`.

A result travels as the name of its job and, on the next line, itself or why it was not kept.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from apexq import App, InvalidJob
from apexq.jobs.results import ResultCodec
from apexq_workers.steps.failures import storable

_NOT_KEPT = "!"
_LOOK_BACK = 500


def pack(name: str, codec: ResultCodec, value: object, as_json: str) -> str:
    return f"{name}\n{codec.dump(value, as_json)}"


def pack_failure(name: str, why: str) -> str:
    return f"{name}\n{_NOT_KEPT}{storable(why[:500])}"


class Results(Sequence[Any]):
    """Read from the store as they are needed. It holds one page of them at a time."""

    def __init__(self, app: App, job_id: str, of: Literal["stage", "chunks"]) -> None:
        self._app, self._job_id, self._of = app, job_id, of
        self._page = self._read(0)

    def __len__(self) -> int:
        return self._page[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no result {index}, of {len(self):,}.")
        index %= len(self)
        _, start, packed = self._page
        if index < start:  # perhaps they are read backwards
            _, start, packed = self._page = self._read(max(index - _LOOK_BACK, 0))
        if index >= start + len(packed):
            _, start, packed = self._page = self._read(index)
        return self._unpack(packed[index - start], index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results | list | tuple) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{len(self):,} results>"

    def _read(self, start: int) -> tuple[int, int, Sequence[str | Literal[False]]]:
        total, packed = self._app.store.jobs.results(self._job_id, self._of, start)
        return total, start, packed

    def _unpack(self, packed: str | Literal[False], index: int) -> Any:
        if not packed:
            return None
        name, _, stored = packed.partition("\n")
        if stored.startswith(_NOT_KEPT):
            raise InvalidJob(f"Result {index}, of {name}, was not kept. {stored[1:]}")
        if not (definition := self._app.registry.get(name)):
            return ResultCodec(None, name).load(stored)
        return (definition.chunk_result if self._of == "chunks" else definition.result).load(stored)
