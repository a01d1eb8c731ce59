"""What a checkpoint keeps for a step's next attempt. Only workers read it."""

from typing import Any, NotRequired, TypedDict

from pydantic_core import from_json

from apexq.jobs.values import CHECKPOINTS
from apexq.store.turns import Claim


class Written(TypedDict):
    """What `start` had yielded. `rest` is the chunk that was not yet full."""

    chunks: int
    records: int
    bytes: int
    rest: str


class Saved(TypedDict):
    value: str
    written: NotRequired[Written]
    fields: NotRequired[str]  # if they have changed, and the job is not stateful
    private: NotRequired[str]  # the name of a private attribute whose change was not kept


def last_saved(claim: Claim) -> Saved | None:
    return from_json(claim.checkpoint) if claim.checkpoint else None


def resumed_value(claim: Claim) -> Any:
    return CHECKPOINTS.load(saved["value"]) if (saved := last_saved(claim)) else None
