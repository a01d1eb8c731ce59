"""Plain functions as jobs: each gets a job class whose fields are its parameters."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from apexq.errors import InvalidJob
from apexq.jobs.context import Context
from apexq.jobs.kinds import Job, Queueable
from apexq.jobs.values import signature_of

P = ParamSpec("P")
R = TypeVar("R")


class FunctionCall(Queueable):
    # Fields are numbered and named by alias, as a parameter may be called `json` or `execute`.
    model_config = ConfigDict(serialize_by_alias=True)
    function: ClassVar[Callable[..., object]]
    signature: ClassVar[inspect.Signature]

    def execute(self, ctx: Context) -> object:
        call = self.signature.bind_partial()
        call.arguments.update(zip(self.signature.parameters, vars(self).values(), strict=True))
        return type(self).function(*call.args, **call.kwargs)

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        fields = type(self).model_fields
        return ((fields[name].alias, value) for name, value in super().__repr_args__() if name)


def job_class_for(function: Callable[..., object]) -> type[FunctionCall]:
    signature = signature_of(function)
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InvalidJob(
                f"{function.__name__} takes {parameter}; a job's parameters must each have a name. "
                f"Take a list or a dict instead."
            )
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"parameter_{number}"] = (annotation, Field(default, alias=parameter.name))
    try:
        model: type[FunctionCall] = create_model(
            function.__name__,
            __base__=FunctionCall,
            __module__=function.__module__,
            __doc__=function.__doc__,
            **fields,
        )
    except PydanticUserError:
        raise InvalidJob(
            f"{function.__name__}{signature} has a parameter whose type cannot be stored. Take an "
            f"id instead, and look the object up. For the ctx, call apexq.current()."
        ) from None
    model.function, model.signature = function, signature
    return model


class Future(Generic[P, R]):
    """A function that `app.future` has made into a job. It is unrelated to `asyncio.Future`.

    Calling it runs the function here and now, as if it had no decorator.
    """

    def __init__(
        self, function: Callable[P, R], model: type[FunctionCall], enqueue: Callable[[Job], str]
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._enqueue = function, enqueue
        self.model = model

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    if not TYPE_CHECKING:  # or type checkers would allow any attribute

        def __getattr__(self, name):
            hint = ""
            if name in ("delay", "apply_async", "s", "si", "signature"):
                own = self._function.__name__
                hint = (
                    f" It is not a Celery task: use {own}.enqueue(…) or app.enqueue({own}.job(…))."
                )
            raise AttributeError(f"A future has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        return f"<future {self.model.__name__}>"

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> Queueable:
        """Return this call as a job, without submitting it.

        Pass the job to `app.enqueue` to give it options, or to `app.chain` or `app.schedule`.

        Args:
            *args: The function's positional arguments.
            **kwargs: Its keyword arguments.

        Raises:
            InvalidJob: The arguments do not fit the function's parameters.
        """
        try:
            call = self.model.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidJob(f"{self.model.__name__}{self.model.signature}: {error}.") from None
        call.apply_defaults()
        return self.model(**call.arguments)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Submit this call to run on a worker. It raises the same errors as `app.enqueue`.

        Args:
            *args: The function's positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            The job's id.
        """
        return self._enqueue(self.job(*args, **kwargs))
