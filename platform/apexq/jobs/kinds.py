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
    """The base of every job class. Subclass `Queueable`, `Schedulable` or `Batchable`.

    A job is a pydantic model, whose fields are its arguments. They are stored as JSON, within
    `limits.job_bytes`. Any of its methods may be `async def`.

    To hide a field from the dashboard, the command and tracers, declare it with
    `Field(repr=False)`:

    - That also works in nested models, dataclasses and TypedDicts. It covers a batch's records, a
      trigger's arguments and a result whose type is annotated.
    - Any other field of the same name in the job is hidden too.
    - Celery's signals, spans and Sentry get a copy of the job's exception. Its class has the same
      name, but is not the same class.
    - A dashboard or command that lacks the job's code hides all of the job's values.
    - Redis still holds the true value.

    Raises:
        InvalidJob: A field is missing, unknown or not valid.
    """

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
        """Override this to clean up once the job has ended, whether or not it succeeded.

        It runs as a job of its own, which costs no quota. For a job `Import`, that job is named
        `Import.finalize`, and it keeps the lines that the finalizer writes to `ctx.log`.

        A job that is aborted before it starts runs no finalizer.

        Args:
            ctx: The context. Its `job_id` is that of the job that has ended.
            error: The job's last error, or `None` if the job was ok. After an abort, its type is
                `"Aborted"`.
        """


class Queueable(Job):
    """A job with one step, which runs as soon as a worker is free."""

    @abstractmethod
    def execute(self, ctx: Context) -> object:
        """Define this to do the work. What it returns is the job's result.

        An exception fails the step. `sys.exit(0)` counts as a success, so a job can call a click
        command. Any other exit code is an error.

        Args:
            ctx: The context.
        """


class Schedulable(Job):
    """A job like a `Queueable`, for scheduled work.

    It has a queue of its own, so a backlog of other jobs does not delay it.
    """

    @abstractmethod
    def execute(self, ctx: Context) -> object:
        """Define this to do the work, as for `Queueable.execute`.

        Args:
            ctx: The context. `ctx.scheduled_for` is the fire time.
        """


class Batchable(Job, Generic[Record]):
    """A job that works through many records in chunks.

    Give it the type of its records, as in `Batchable[int]`. They are stored as JSON.
    """

    @abstractmethod
    def start(
        self, ctx: Context
    ) -> (
        Iterable[Record | Checkpoint]
        | AsyncIterable[Record | Checkpoint]
        | Awaitable[Iterable[Record | Checkpoint]]
    ):
        """Define this to return or yield the records, as any iterable or async iterable.

        It runs to its end before the first chunk starts. Do not change a record after yielding it.

        To let a later attempt resume, yield a `Checkpoint` among the records, and read
        `ctx.resume_from`. An attempt that does not read it begins afresh. A failed attempt frees
        its records, back to its last checkpoint.

        It fails with `LimitExceeded` in these cases:

        - The records pass `limits.batch_records` or `limits.batch_bytes`.
        - The batch needs more executions than it could get from the quota in a whole day.
        - It needs over 80% of Redis's `maxmemory`, or over 90% in a schedule's run.
        - It makes checkpoints, and needs over 70% together with other such batches that wait for
          memory.

        Args:
            ctx: The context.
        """

    @abstractmethod
    def execute(self, ctx: Context, scope: list[Record]) -> object:
        """Define this to handle one chunk. What it returns goes into `ctx.chunk_results`.

        If it fails, the other chunks still run. The batch then ends as Completed, but is not ok.

        Args:
            ctx: The context.
            scope: The chunk's records.
        """

    def finish(self, ctx: Context) -> object:
        """Override this to run a step after the last chunk. What it returns is the job's result.

        It also runs if chunks have failed, or if there were no records. It does not run after an
        abort.

        Args:
            ctx: The context.
        """


@dataclass(frozen=True)
class JobRef:
    """A job by name, for a producer that does not import the job's code.

    Pass it wherever a job is expected. The job runs with the options in the workers' code.

    Args:
        name: The job's name.
        args: Its fields, as plain JSON.
        queue: The queue to use. Until a worker that knows the job has started, the job otherwise
            waits in `"queueable"` or `"batch"`. So name its queue if those have no worker.
    """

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
