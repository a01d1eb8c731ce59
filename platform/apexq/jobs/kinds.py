"""The kinds of job. A job is a pydantic model: its fields are its arguments."""

from abc import abstractmethod
from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    ValidationError,
)

from apexq.errors import InvalidJob, did_you_mean
from apexq.jobs.checkpoints import Checkpoint
from apexq.jobs.context import Context
from apexq.jobs.hidden import Hidden
from apexq.jobs.values import JSON_CONFIG, explain
from apexq.records import JobError

Record = TypeVar("Record")


class Job(BaseModel):
    model_config = ConfigDict(extra="forbid", **JSON_CONFIG)

    if not TYPE_CHECKING:  # type checkers derive each job's __init__ from its fields

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise invalid_fields(type(self), error) from None
            except PydanticUserError:
                require_defined(type(self))
                raise

        # Without this mark, pydantic would send stored JSON through __init__ as Python values.
        __init__.__pydantic_base_init__ = True

    def finalize(self, ctx: Context, error: JobError | None) -> object:
        """Override it to run a step once the job has ended, however it did."""


class Queueable(Job):
    """One piece of work, to run as soon as a worker is free."""

    @abstractmethod
    def execute(self, ctx: Context) -> object: ...


class Schedulable(Job):
    """What a trigger runs. It has a queue of its own, so a backlog elsewhere cannot delay it."""

    @abstractmethod
    def execute(self, ctx: Context) -> object: ...


class Batchable(Job, Generic[Record]):
    """Work on many records: `start` yields them, `execute` takes a chunk, `finish` sums up."""

    @abstractmethod
    def start(
        self, ctx: Context
    ) -> (
        Iterable[Record | Checkpoint]
        | AsyncIterable[Record | Checkpoint]
        | Awaitable[Iterable[Record | Checkpoint]]
    ): ...

    @abstractmethod
    def execute(self, ctx: Context, scope: list[Record]) -> object: ...

    def finish(self, ctx: Context) -> object:
        """Override it to run a step after the last chunk."""


@dataclass(frozen=True)
class JobRef:
    """A job by name, for a producer that does not import the workers' code."""

    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    queue: str | None = None


def invalid_fields(model: type[Job], error: ValidationError) -> InvalidJob:
    known = [info.alias or name for name, info in model.model_fields.items()]
    for problem in error.errors():
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            unknown = str(problem["loc"][0])
            hint = did_you_mean(unknown, known) or f" Its fields are: {', '.join(known) or 'none'}."
            return InvalidJob(f"{model.__name__} has no field {unknown!r}.{hint}")
    return InvalidJob(f"{model.__name__} has invalid fields. {explain(error, Hidden.of(model))}")


def require_defined(model: type[Job]) -> None:
    try:
        model.model_rebuild()
    except PydanticUndefinedAnnotation as error:
        raise InvalidJob(
            f"{model.__name__} has a field or parameter of type {error.name!r}, which "
            f"{model.__module__} does not define at run time. apexq needs it to read the value "
            f"back: import it outside `if TYPE_CHECKING:`."
        ) from None


def record_type(batch: type[Job]) -> Any:
    """The R of Batchable[R], followed through any generic base classes in between."""
    found: Any = Record
    for base in reversed(batch.__mro__):
        generic = vars(base).get("__pydantic_generic_metadata__")
        if generic and generic["origin"]:
            parameters = generic["origin"].__pydantic_generic_metadata__["parameters"]
            found = dict(zip(parameters, generic["args"], strict=True)).get(found, found)
    return Any if isinstance(found, TypeVar) else found
