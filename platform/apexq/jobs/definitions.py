"""One job's class and options, checked, with the codecs of its values."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NotRequired, TypedDict

from pydantic import ByteSize, PydanticUserError, TypeAdapter, ValidationError

from apexq import names
from apexq.errors import InvalidJob, did_you_mean
from apexq.jobs.hidden import Hidden
from apexq.jobs.kinds import (
    Batchable,
    Job,
    Queueable,
    Schedulable,
    invalid_fields,
    record_type,
    require_defined,
)
from apexq.jobs.options import BatchOptions, JobOptions
from apexq.jobs.results import ResultCodec
from apexq.jobs.throttles import Throttle, require_throttle
from apexq.jobs.values import JSON_CONFIG, Codec, IdsCodec
from apexq.records import JobType
from apexq.times import DAY, Duration, duration_ms, timeout_ms

MAX_CONCURRENCY = 1000
STANDARD_QUEUES = {
    JobType.SCHEDULED: "schedulable",
    JobType.BATCH: "batch",
    JobType.QUEUEABLE: "queueable",
}


class JobSpec(TypedDict):
    """What to run. With `by_ref`, the producer has only its name, and the store adds the rest."""

    name: str
    type: str
    queue: str
    by_ref: NotRequired[bool]
    has_own_queue: NotRequired[bool]
    priority: NotRequired[int]
    tenant: NotRequired[str]
    tags: NotRequired[list[str]]
    scope: NotRequired[int]
    concurrency: NotRequired[int]
    expires: NotRequired[int]  # how long after its turn has come
    free: NotRequired[bool]  # it takes no quota
    signal: NotRequired[str]  # this and the next two belong to a WaitFor
    timeout: NotRequired[int]
    fallback: NotRequired[str]


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    model: type[Job]
    job_type: JobType
    queue: str
    retries: int
    retry_on: tuple[type[BaseException], ...]
    backoff: int
    max_backoff: int | None
    expires: int | None
    timeout: int
    start_timeout: int
    cpu_limit: int | None
    memory_limit: int | None
    burst: bool | None  # None leaves it to the worker
    scope: int
    concurrency: int
    stateful: bool
    priority: int | None
    tenant_field: str | None  # the model's own name for it
    throttles: tuple[Throttle, ...]

    @cached_property
    def spec(self) -> JobSpec:
        """What each submit tells the store. As an enum, the type would be slow to write."""
        spec = JobSpec(name=self.name, type=str(self.job_type), queue=self.queue)
        if self.priority is not None:
            spec["priority"] = self.priority
        if self.expires is not None:
            spec["expires"] = self.expires
        return spec

    @cached_property
    def fields(self) -> Codec[Job]:
        require_defined(self.model)
        what = f"The fields of {self.name}"
        return Codec(TypeAdapter(self.model), what, is_model=True, hidden=self.hidden_fields)

    @cached_property
    def records(self) -> Codec[list[Any]]:
        record = record_type(self.model)
        adapter: TypeAdapter[list[Any]] = TypeAdapter(list[record], config=JSON_CONFIG)  # type: ignore[valid-type]
        codec = IdsCodec if record in (int, str) else Codec
        return codec(adapter, f"A record of {self.name}", hidden=self.hidden_records)

    @cached_property
    def result(self) -> ResultCodec:
        method = "finish" if self.job_type is JobType.BATCH else "execute"
        return ResultCodec(getattr(self.model, "function", getattr(self.model, method)), self.name)

    @cached_property
    def chunk_result(self) -> ResultCodec:
        return ResultCodec(getattr(self.model, "execute"), f"a chunk of {self.name}")  # noqa: B009

    @cached_property
    def hidden_fields(self) -> Hidden:
        return Hidden.of(self.model)

    @cached_property
    def hidden_records(self) -> Hidden:
        return Hidden.of(record_type(self.model) if issubclass(self.model, Batchable) else Any)

    @property
    def hidden_result(self) -> Hidden:
        return self.result.hidden

    @cached_property
    def hidden_names(self) -> frozenset[str]:
        return self.hidden_fields.names | self.hidden_records.names | self.hidden_result.names

    @cached_property
    def hides_something(self) -> bool:
        return bool(self.hidden_fields or self.hidden_records or self.hidden_result)

    @cached_property
    def has_finish(self) -> bool:
        return getattr(self.model, "finish", Batchable.finish) is not Batchable.finish

    @cached_property
    def has_limits(self) -> bool:
        return bool(self.cpu_limit or self.memory_limit)

    @cached_property
    def coroutine_steps(self) -> frozenset[str]:
        """The kinds of step whose method is `async def`. A start is left out, as it may yield."""
        execute = getattr(self.model, "function", getattr(self.model, "execute", None))
        methods = {"execute": execute, "chunk": execute}
        methods |= {kind: getattr(self.model, kind, None) for kind in ("finish", "finalize")}
        return frozenset(kind for kind in methods if inspect.iscoroutinefunction(methods[kind]))

    @cached_property
    def finalizer(self) -> "Definition | None":
        if self.model.finalize is Job.finalize or self.job_type is JobType.FINALIZER:
            return None
        return replace(
            self,
            name=f"{self.name}.finalize",
            job_type=JobType.FINALIZER,
            stateful=False,
            throttles=(),
            expires=None,
        )

    def is_worth_retrying(self, error: BaseException) -> bool:
        if isinstance(error, self.retry_on):
            return True
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return bool(inner) and all(map(self.is_worth_retrying, inner))

    def tenant_of(self, job: Job) -> str | None:
        value = getattr(job, self.tenant_field) if self.tenant_field else None
        if value is None or value == "":
            return None
        return names.tenant(value, f"The tenant_field of {self.name}")

    def build(self, args: Mapping[str, Any]) -> Job:
        """A job from loose values, such as a file, a form or a command line gives."""
        require_defined(self.model)
        try:
            return self.model.model_validate(dict(args), by_name=True)
        except ValidationError as error:
            raise invalid_fields(self.model, error) from None

    def fields_from_call(self, args: object, kwargs: object) -> dict[str, Any]:
        """For the arguments of a Celery task. The positional ones fill the fields in order."""
        args, kwargs = args or (), kwargs or {}
        if not (isinstance(args, list | tuple) and isinstance(kwargs, Mapping)):
            raise InvalidJob("Its Celery message needs a list as args, and a mapping as kwargs.")
        fields = [field.alias or name for name, field in self.model.model_fields.items()]
        if len(args) > len(fields):
            raise InvalidJob(
                f"Its Celery message has {len(args)} positional arguments, and {self.name} takes "
                f"{len(fields)}: {', '.join(fields) or 'none'}."
            )
        by_position = dict(zip(fields, args, strict=False))
        if twice := by_position.keys() & kwargs:
            raise InvalidJob(f"Its Celery message gives {min(twice)} both by position and by name.")
        return {**by_position, **kwargs}

    def check_concurrency(self, concurrency: int) -> None:
        if self.stateful and concurrency > 1:
            raise InvalidJob(
                f"{self.name} is stateful and has concurrency={concurrency}; fields can carry over "
                f"only if chunks run one at a time. Use concurrency=1, or add up with ctx.count."
            )


def kind_of(model: type[Job]) -> JobType:
    kinds = {Schedulable: JobType.SCHEDULED, Batchable: JobType.BATCH, Queueable: JobType.QUEUEABLE}
    for base, job_type in kinds.items():
        if isinstance(model, type) and issubclass(model, base):
            return job_type
    raise InvalidJob(
        f"@app.job got {model!r}; expected a subclass of Queueable, Schedulable or Batchable. "
        f"For a function, use @app.future."
    )


def _timeout(value: Duration | float, what: str) -> int:
    length = timeout_ms(value, what)
    if not 0 < length <= 365 * DAY:
        raise InvalidJob(f"{what} is {value!r}; expected more than zero and at most a year.")
    return length


def _memory_limit(value: object) -> int:
    try:
        size = 0 if isinstance(value, bool) else int(TypeAdapter(ByteSize).validate_python(value))
    except ValidationError:
        size = 0
    if size < 10**6:
        raise InvalidJob(
            f"memory_limit is {value!r:.40}; expected a size of at least 1 MB, such as '512MB' or "
            f"'2GiB', or a number of bytes."
        )
    return size


def _check_methods(model: type[Job]) -> None:
    if inspect.isabstract(model):
        missing = " and ".join(sorted(model.__abstractmethods__))
        raise InvalidJob(f"{model.__name__} must define {missing}.")
    steps = ["execute", "finalize", *(["start", "finish"] if issubclass(model, Batchable) else [])]
    for name in model.model_fields.keys() & steps:
        raise InvalidJob(
            f"{model.__name__} has a field {name!r}, which hides that method. Rename it."
        )
    for name in {*steps, "function"} - {"start"}:
        method = getattr(model, name, None)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise InvalidJob(
                f"{method.__qualname__} yields, so it would never run. Only start may."
            )


def _tenant_field(model: type[Job], given: str) -> str:
    fields = {info.alias or name: name for name, info in model.model_fields.items()}
    if given not in (*fields, *fields.values()):
        hint = (
            did_you_mean(str(given), fields) or f" Its fields are: {', '.join(fields) or 'none'}."
        )
        raise InvalidJob(f"tenant_field is {given!r}, which is no field of {model.__name__}.{hint}")
    name = fields.get(given, given)
    field = model.model_fields[name]
    if not field.repr or Hidden.of(field.annotation).is_whole:
        raise InvalidJob(
            f"tenant_field is {given!r}, which {model.__name__} hides with repr=False, but pages, "
            f"metrics and spans show a job's tenant. Name a field that may be shown, such as an id."
        )
    return name


def _throttles(given: Throttle | Sequence[Throttle]) -> tuple[Throttle, ...]:
    several = given if isinstance(given, list | tuple) else [given]
    return tuple(require_throttle(each, "throttle") for each in several)


def _retry_on(given: object) -> tuple[type[BaseException], ...]:
    several = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in several):
        raise InvalidJob(
            f"retry_on is {given!r:.100}; expected an exception's class, or a tuple of them."
        )
    return several


def expiry_ms(value: Duration) -> int:
    if length := duration_ms(value, "expires"):
        return length
    raise InvalidJob(f"expires is {value!r}, so the job could never start; expected more time.")


def _check_record_type(definition: Definition) -> None:
    try:
        definition.records.dump([])
    except PydanticUserError:
        raise InvalidJob(
            f"{definition.name} has records of type {record_type(definition.model)!r}, which "
            f"cannot be stored. Yield ids from start, and load the objects in execute."
        ) from None


def define(model: type[Job], job_type: JobType, options: BatchOptions) -> Definition:
    known = (BatchOptions if job_type is JobType.BATCH else JobOptions).__annotations__
    for option in options.keys() - known:
        hint = did_you_mean(option, known) or f" Expected one of: {', '.join(known)}."
        raise InvalidJob(f"{model.__name__} has no option {option!r}.{hint}")
    _check_methods(model)
    timeout = options.get("timeout", "10m")
    queue = options.get("queue") or STANDARD_QUEUES.get(job_type, "queueable")
    priority, tenant_field = options.get("priority"), options.get("tenant_field")
    max_backoff, expires = options.get("max_backoff"), options.get("expires")
    cpu_limit, memory_limit = options.get("cpu_limit"), options.get("memory_limit")
    definition = Definition(
        name=names.identifier(options.get("name") or model.__name__, "A job's name"),
        model=model,
        job_type=job_type,
        queue=names.identifier(queue, "queue"),
        retries=names.whole_number(options.get("retries", 0), "retries", 0),
        backoff=duration_ms(options.get("backoff", "5s"), "backoff"),
        max_backoff=None if max_backoff is None else duration_ms(max_backoff, "max_backoff"),
        retry_on=_retry_on(options.get("retry_on", BaseException)),
        expires=None if expires is None else expiry_ms(expires),
        timeout=_timeout(timeout, "timeout"),
        start_timeout=_timeout(options.get("start_timeout", timeout), "start_timeout"),
        cpu_limit=None if cpu_limit is None else _timeout(cpu_limit, "cpu_limit"),
        memory_limit=None if memory_limit is None else _memory_limit(memory_limit),
        burst=None if options.get("burst") is None else bool(options["burst"]),
        scope=names.whole_number(options.get("scope", 200), "scope", 1),
        concurrency=names.whole_number(
            options.get("concurrency", 1), "concurrency", 1, MAX_CONCURRENCY
        ),
        stateful=options.get("stateful", False),
        priority=None if priority is None else names.priority(priority),
        tenant_field=None if tenant_field is None else _tenant_field(model, tenant_field),
        throttles=_throttles(options.get("throttle") or ()),
    )
    definition.check_concurrency(definition.concurrency)
    if job_type is JobType.BATCH:
        _check_record_type(definition)
    return definition
