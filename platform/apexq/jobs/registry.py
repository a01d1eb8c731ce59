"""The jobs that an app knows, and what its workers publish about them."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import NamedTuple

from pydantic_core import to_json

from apexq.errors import DuplicateName, InvalidJob, InvalidSettings, did_you_mean
from apexq.jobs.definitions import STANDARD_QUEUES, Definition, define
from apexq.jobs.kinds import Job
from apexq.jobs.options import BatchOptions
from apexq.jobs.throttles import Throttle
from apexq.records import JobType
from apexq.settings.schema import Settings
from apexq.settings.sources import overlay


class Published(NamedTuple):
    """What the store must know about a worker's jobs, as JSON. See definitions.lua."""

    digest: str
    text: str


_PUBLISHED_AS_THEY_ARE = (
    *("name", "queue", "priority"),
    *("retries", "backoff", "max_backoff", "expires"),
)


def _for_the_store(definition: Definition) -> dict[str, object]:
    field = definition.tenant_field
    known = {
        **{key: getattr(definition, key) for key in _PUBLISHED_AS_THEY_ARE},
        "type": definition.job_type,
        # A throttled step is claimed alone, so that it starts at the time of its permit.
        "burst": bool(definition.burst) and not definition.throttles,
        "tenant_field": field and (definition.model.model_fields[field].alias or field),
        "throttles": sorted({each.name for each in definition.throttles}) or None,
        "finalizer": definition.finalizer and definition.finalizer.name,
    }
    return {key: value for key, value in known.items() if value is not None}


class Registry:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.throttles: dict[str, Throttle] = {}
        self._by_name: dict[str, Definition] = {}
        self._by_model: dict[type[Job], Definition] = {}
        self.error_handlers: list[Definition] = []
        self.more_queues = set(settings.queues)  # that no job needs to name

    def add(self, model: type[Job], job_type: JobType, options: BatchOptions) -> Definition:
        definition = define(model, job_type, options)
        named = {each.name: each for each in (definition, definition.finalizer) if each}
        for name in named.keys() & self._by_name:
            other = self._by_name[name].model
            raise DuplicateName(
                f"A job named {name!r} is already registered, in {other.__module__}. "
                f"Give one of the two another name with name=."
            )
        self.throttles = _with_throttles(self.throttles, definition)
        self._by_name |= named
        self._by_model[model] = definition
        if job_type is JobType.ERROR_HANDLER:
            self.error_handlers.append(definition)
        vars(self).pop("published", None)
        return definition

    @cached_property
    def published(self) -> Published:
        jobs = {name: _for_the_store(each) for name, each in sorted(self._by_name.items())}
        handlers = [each.name for each in self.error_handlers]
        text = to_json(
            {"jobs": jobs, "handlers": handlers, "throttles": self.rules(self._settings)}
        )
        return Published(hashlib.sha256(text).hexdigest()[:16], text.decode())

    def rules(self, settings: Settings) -> dict[str, dict[str, int]]:
        """Each throttle's limits: those in the code, as the settings override them."""
        in_code = {name: asdict(each) for name, each in sorted(self.throttles.items())}
        configured = {
            name: entry.model_dump(exclude_unset=True) for name, entry in settings.throttles.items()
        }
        merged = overlay(in_code, configured, depth=1)
        for name in merged.keys() - in_code:
            hint = (
                did_you_mean(name, in_code)
                or f" The throttles are: {', '.join(in_code) or 'none'}."
            )
            raise InvalidSettings(
                f"The settings have throttles.{name}, but no job has a throttle of that name.{hint}"
            )
        return {name: Throttle(**options).rule for name, options in merged.items()}

    def __iter__(self) -> Iterator[Definition]:
        """The jobs that can be submitted, which finalizers and error handlers cannot."""
        return (each for each in self._by_model.values() if each not in self.error_handlers)

    @property
    def everything(self) -> list[Definition]:
        """All that a worker can run, with the finalizers and error handlers."""
        return list(self._by_name.values())

    def get(self, name: str) -> Definition | None:
        return self._by_name.get(name)

    def named(self, name: str) -> Definition:
        found = self._by_name.get(name)
        if not found:
            known = [definition.name for definition in self]
            hint = did_you_mean(name, known) or " Is the module that defines it imported?"
            raise InvalidJob(f"No job named {name!r} is registered.{hint}")
        if found is not self._by_model.get(found.model) or found.job_type is JobType.ERROR_HANDLER:
            raise InvalidJob(
                f"{name!r} is a finalizer or an error handler, which only apexq submits; expected "
                f"a job. To see its runs, list the jobs with that name."
            )
        return found

    def for_class(self, model: type[Job]) -> Definition | None:
        return self._by_model.get(model)

    def of(self, job: Job) -> Definition:
        if definition := self._by_model.get(type(job)):
            return definition
        if isinstance(job, Job):
            name = type(job).__name__
            raise InvalidJob(f"{name} is not registered with this app. Decorate it with @app.job.")
        raise InvalidJob(
            f"Got {job!r:.100}; expected a job such as SendReport(closed=3), a future's call such "
            f"as notify.job(7), or a JobRef."
        )

    @property
    def modules(self) -> list[str]:
        return [model.__module__ for model in self._by_model]

    @property
    def queues(self) -> list[str]:
        own = {definition.queue for definition in self._by_name.values()}
        own.update(self.more_queues)
        own.update(each.queue for each in self._settings.schedules.values() if each.queue)
        return list(dict.fromkeys([*STANDARD_QUEUES.values(), *sorted(own)]))


def _with_throttles(known: dict[str, Throttle], definition: Definition) -> dict[str, Throttle]:
    known = dict(known)
    for throttle in definition.throttles:
        if (other := known.setdefault(throttle.name, throttle)).rule != throttle.rule:
            raise DuplicateName(
                f"{definition.name} has {throttle}, but {other} is in use already. "
                f"Share one of them, or give each its own name."
            )
    return known
