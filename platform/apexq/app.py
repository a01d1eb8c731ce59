from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, Unpack, cast, overload

from apexq import names
from apexq.client.aio import AsyncApp
from apexq.client.controls import Controls
from apexq.client.declared import ScheduledOptions, Timetable, split_options
from apexq.client.headers import OnSubmit
from apexq.databases import outbox
from apexq.databases.adapter import Adapter
from apexq.errors import InvalidJob
from apexq.integrations import celery as celery_setup
from apexq.integrations import django as django_setup
from apexq.jobs.context import Context
from apexq.jobs.definitions import kind_of
from apexq.jobs.futures import Future, job_class_for
from apexq.jobs.kinds import Job
from apexq.jobs.options import BatchOptions, JobOptions
from apexq.records import JobError, JobType, OutboxHealth
from apexq.settings.schema import Settings
from apexq.settings.sources import Config
from apexq.store import Connection, RedisAddress, Store, private_run
from apexq.times import SECOND, Duration

if TYPE_CHECKING:
    from celery import Celery

P = ParamSpec("P")
R = TypeVar("R")
JobClass = TypeVar("JobClass", bound=type[Job])
Handler = TypeVar("Handler", bound=Callable[[JobError], object])
Scheduled = TypeVar("Scheduled", bound=Callable[[], object])

Middleware = Callable[
    [Context, Job], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]
"""A function that takes a step's `ctx` and its job, and returns a context manager.

The step runs inside that context manager, which may be plain or async. A class that has only
`__aenter__` and `__aexit__` counts as async.
"""


class SettingsKeywords(TypedDict, total=False):
    redis_url: str
    redis_timeout: Duration
    confirm_replicas: int
    sentinel_master: str
    sentinel_password: str
    timezone: str
    lease: Duration
    heartbeat_file: str | Path
    schedules_enabled: bool
    limits: Mapping[str, int | bool | str]
    retention: Mapping[str, int | Duration]
    schedules: Mapping[str, Mapping[str, Any]]
    throttles: Mapping[str, Mapping[str, int | bool | str]]
    queues: Sequence[str]


class App(Controls):
    """One application's jobs, schedules and settings.

    Making an app opens no connection. Apps with different names can share a Redis.

    Args:
        name: Keeps the app's data apart in Redis, so all its processes must use the same name. It
            has 1 to 100 letters, digits, `_`, `.` or `-`.
        celery: An existing Celery app to adopt, so that the same workers run its tasks and your
            jobs. By default, apexq makes a Celery app of its own.
        middleware: What to wrap around every step. The first is the outermost.
        on_submit: Functions to call in the caller at each submit. Each gets the job and a dict of
            its headers, to which it may add text. The headers may take 16 KiB in all.
        config: The path of the settings file. The default is `apexq.toml` in the working directory,
            if it exists. The variable `APEXQ_CONFIG` wins over this argument.
        **settings: Settings that win over the file and the environment.

    Attributes:
        name: The app's name.
        settings: The settings as they were when the app was made, with durations in milliseconds.
        jobs: Reads, retries and deletes jobs. See `app.jobs.get` and the calls after it.
        triggers: Reads and changes triggers. See `app.triggers.get` and the calls after it.
        tenants: Reads and changes the plans of tenants. See `app.tenants.set`.
        flex_queue: Lists and reorders the batches that wait for a slot. See `app.flex_queue.list`.
        aio: The same calls for asyncio. See `app.aio`.

    Raises:
        InvalidSettings: A setting or the settings file cannot be used.
        InvalidJob: The name is not valid.
    """

    def __init__(
        self,
        name: str,
        *,
        celery: "Celery | None" = None,
        middleware: Sequence[Middleware] = (),
        on_submit: Sequence[OnSubmit] = (),
        config: str | Path | None = None,
        **settings: Unpack[SettingsKeywords],
    ) -> None:
        self.config = Config.find(config, settings)
        super().__init__(names.identifier(name, "The app's name"), self.config.load(), on_submit)
        self.middleware = list(middleware)
        self.own_databases: dict[str, Adapter] = {}
        self.timetable = Timetable(self.registry, self.celerys_zone)
        self.aio = AsyncApp(self)
        self.is_adopting, self._has_imported_jobs = celery is not None, False
        if celery is None:
            self.configured_address = celery_setup.address_in(self.settings)
        else:
            self.celery = celery_setup.adopt(self, celery)

    @cached_property
    def celery(self) -> "Celery":
        """The Celery app that this app made or adopted.

        Export it from your module to use Celery's own command, as in
        `celery -A module:celery worker`.
        """
        return celery_setup.create(self)

    # An adopted app is configured on first use, which must not come any sooner for apexq's sake.

    @cached_property
    def configured_address(self) -> RedisAddress:
        return celery_setup.address_of_adopted(self.settings, self.celery)

    @cached_property
    def address(self) -> RedisAddress:
        return private_run.address() or self.configured_address

    @cached_property
    def store(self) -> Store:  # type: ignore[override]
        return self.open_store()

    def open_store(self) -> Store:
        """The same store as `store`, through connections of its own."""
        settings = self.settings
        timeout = settings.redis_timeout / SECOND
        replicas = 0 if private_run.address() else settings.confirm_replicas  # that Redis has none
        return Store(
            Connection(self.name, self.address, timeout, settings.limits, confirm_replicas=replicas)
        )

    def celerys_zone(self, settings: Settings) -> str | None:
        if not self.is_adopting or "timezone" in settings.model_fields_set:
            return None
        zone = str(self.celery.conf.timezone or "UTC")
        return None if zone in ("UTC", "Etc/UTC") else zone

    def import_jobs(self) -> None:
        """Those that Django and an adopted app would find for a worker."""
        if not self._has_imported_jobs:
            self._has_imported_jobs = True
            django_setup.set_up()
            if self.is_adopting:
                self.celery.loader.import_default_modules()

    @property
    def databases(self) -> dict[str, Adapter]:
        """By name: Django's databases, and then each `apexq.sqlalchemy.Database`."""
        of_django = django_setup.databases(self.name, self.middleware)
        return {each.name: each for each in of_django} | self.own_databases

    def outbox_health(self) -> OutboxHealth | None:
        """None for a program without an outbox."""
        return outbox.health(databases.values()) if (databases := self.databases) else None

    @property
    def user_options(self) -> Any:
        """`celery -A proj` takes anything named `app` for its own, and first asks it for these."""
        return celery_setup.take_over_the_command(self.celery)

    @overload
    def job(self, model: JobClass, /) -> JobClass: ...
    @overload
    def job(self, /, **options: Unpack[BatchOptions]) -> Callable[[JobClass], JobClass]: ...
    def job(self, model: Any = None, /, **options: Unpack[BatchOptions]) -> Any:
        """Register a subclass of `Queueable`, `Schedulable` or `Batchable` as a job.

        Write `@app.job` above the class, or give it options, as in `@app.job(retries=3)`.

        Args:
            model: The class.
            **options: How the job runs.

        Raises:
            InvalidJob: An option is not valid, or the class lacks a method that it must define.
            DuplicateName: Another job has this name, or another throttle has the name of this job's
                throttle but other limits.
        """

        def register(model: JobClass) -> JobClass:
            self.registry.add(model, kind_of(model), options)
            return model

        return register if model is None else register(model)

    @overload
    def future(self, function: Callable[P, R], /) -> Future[P, R]: ...
    @overload
    def future(
        self, /, **options: Unpack[JobOptions]
    ) -> Callable[[Callable[P, R]], Future[P, R]]: ...
    def future(self, function: Any = None, /, **options: Unpack[JobOptions]) -> Any:
        """Register a function as a job, and replace it with a `Future`.

        The function's parameters are the job's fields, so it may not take `*args` or `**kwargs`. It
        may be `async def`. Call `current` in it to get the context.

        ```python
        @app.future(retries=3)
        def notify(user_id: int): ...


        notify.enqueue(7)
        ```

        Args:
            function: The function.
            **options: How the job runs.

        Raises:
            InvalidJob: An option is not valid, or a parameter has a type that cannot be stored.
            DuplicateName: As for `app.job`.
        """

        def register(function: Callable[P, R]) -> Future[P, R]:
            model = job_class_for(function)
            self.registry.add(model, JobType.FUTURE, cast(BatchOptions, options))
            return Future(function, model, self.enqueue)

        return register if function is None else register(function)

    def scheduled(self, **options: Unpack[ScheduledOptions]) -> Callable[[Scheduled], Scheduled]:
        """Declare a schedule for a function or a job class that needs no arguments.

        ```python
        @app.scheduled(cron="0 0 2 * * ?", zone="Europe/Paris")
        def nightly_cleanup(): ...
        ```

        Give exactly one of `cron`, `fixed_rate`, `fixed_delay`, `every_minutes`, `hourly` and
        `hour_of_day`. The option `name` names the trigger, which otherwise has the job's name.

        The beats make the trigger, keep it up to date, and delete it when you remove the
        declaration. They never touch a trigger that was made by a call, even if it has a declared
        name. If you remove the declaration of a paused trigger, the pause is remembered for 30
        days.

        Args:
            **options: When the job runs, and how. If the class also has `@app.job`, give the job's
                own options there.

        Raises:
            InvalidJob: An option is unknown or not valid.
            InvalidSettings: There is no timing, or there are several.
            CronError: The timing is not valid.
            DuplicateName: A job or a declared schedule already has this name.
        """
        timing, job_options = split_options(options)

        def register(target: Scheduled) -> Scheduled:
            if not isinstance(target, type):
                if "name" in options:
                    job_options["name"] = names.as_identifier(options["name"])
                definition = self.registry.add(
                    job_class_for(target), JobType.SCHEDULED, job_options
                )
            elif (known := self.registry.for_class(target)) is None:
                definition = self.registry.add(target, kind_of(target), job_options)
            elif job_options:
                raise InvalidJob(
                    f"{known.name} is registered already; give its options to @app.job."
                )
            else:
                definition = known
            self.timetable.add(options.get("name", definition.name), definition, timing)
            return target

        return register

    @overload
    def on_error(self, handler: Handler, /) -> Handler: ...
    @overload
    def on_error(self, /, **options: Unpack[JobOptions]) -> Callable[[Handler], Handler]: ...
    def on_error(self, handler: Any = None, /, **options: Unpack[JobOptions]) -> Any:
        """Register a function to call for each final error of every job.

        An error is final if no retry follows it. Each failed chunk of a batch is such an error. The
        function takes the `JobError`, and runs as a job of its own that costs no quota.

        Handlers are not called for the errors of handlers, or of the jobs that handlers submit.

        Args:
            handler: The function.
            **options: How the handler's job runs.

        Raises:
            InvalidJob: An option is not valid.
            DuplicateName: As for `app.job`.
        """

        def register(handler: Handler) -> Handler:
            def call(error: JobError) -> object:
                return handler(error)

            call.__name__, call.__module__ = handler.__name__, handler.__module__
            self.registry.add(
                job_class_for(call), JobType.ERROR_HANDLER, cast(BatchOptions, options)
            )
            return handler

        return register if handler is None else register(handler)


def app_of(celery: "Celery") -> App:
    """The app that made or adopted this Celery app."""
    return cast(App, celery_setup.owner_of(celery))
