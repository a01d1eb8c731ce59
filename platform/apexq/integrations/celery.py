"""Makes a Celery app run apexq. Workers and beat are named as strings, to keep imports one-way."""

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol
from zoneinfo import ZoneInfo

from apexq.errors import InvalidSettings
from apexq.jobs.registry import Registry
from apexq.settings.schema import Settings
from apexq.store import RedisAddress
from apexq.store.address import DEFAULT_URL
from apexq.times import find_zone

if TYPE_CHECKING:
    from celery import Celery

SCHEDULER = "apexq_beat.scheduler:Scheduler"
_BOOTSTEP = "apexq_workers.bootstep:StepWorker"
# An attribute of the Celery app: the broker that apexq gave it, which the program may yet replace.
_SUPPLIED = "apexq_broker_url"
_OTHER_SCHEDULER = (
    "Celery's beat scheduler is {!r}, which would never fire apexq's triggers. Remove "
    "beat_scheduler and --scheduler. `apexq import-periodic-tasks` takes over django-celery-beat's."
)

# A worker that gave up on its broker would stop running jobs too. These are set only where an
# existing app has not chosen for itself.
_DEFAULTS = {
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,
    "beat_scheduler": SCHEDULER,
}
_REDIS_OPTIONS = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}


class Owner(Protocol):
    """What setting up a Celery app needs to know about the apexq app that it will serve."""

    name: str
    settings: Settings
    registry: Registry

    @property
    def address(self) -> RedisAddress: ...


class JobRoutes:
    """Sends a Celery message that names a job to that job's queue, which some worker must read."""

    def __init__(self, app: Owner | None) -> None:
        self._app = app

    def __call__(self, name: str, *_: object, **__: object) -> str | None:
        definition = self._app and self._app.registry.get(name)
        return f"{self._app.name}.{definition.queue}" if self._app and definition else None

    def __reduce__(self) -> tuple[object, ...]:
        """Celery pickles its settings for a spawned pool, and an App cannot be pickled."""
        return JobRoutes, (None,)


def address_in(settings: Settings) -> RedisAddress:
    return RedisAddress.parse(
        settings.redis_url.get_secret_value() if settings.redis_url else DEFAULT_URL,
        settings.sentinel_master,
        settings.sentinel_password.get_secret_value() if settings.sentinel_password else None,
    )


def address_of_adopted(settings: Settings, celery: "Celery") -> RedisAddress:
    """The setting redis_url. Without it, a broker that is Redis, reached as kombu reaches it."""
    broker = None if settings.redis_url else _redis_broker_of(celery)
    if broker and celery.conf.broker_write_url != vars(celery).get(_SUPPLIED):
        return _through_kombu(broker, celery)
    return address_in(settings)


def is_broker_the_store(app: Owner, celery: "Celery") -> bool:
    broker = _redis_broker_of(celery)
    return bool(broker and broker.is_same_database(app.address))


def _redis_broker_of(celery: "Celery") -> RedisAddress | None:
    """Only where it is, since how to connect is kombu's to say. None for any other kind."""
    conf = celery.conf
    url = conf.broker_write_url
    if not _is_redis(url):
        return None
    without_options = re.sub(r"\?[^;]*", _only_the_database, _joined(url))
    return RedisAddress.parse(without_options, conf.broker_transport_options.get("master_name"))


def create(app: Owner) -> "Celery":
    import kombu  # a producer never needs these
    from celery import Celery, _state

    if app.address.credential_provider and kombu.VERSION < (5, 6, 1):  # type: ignore[attr-defined]
        raise InvalidSettings(
            "redis_url has a credential_provider, which the installed kombu cannot use. "
            "Install kombu 5.6.1 or later."
        )
    # A `shared_task` goes to the current app, which must stay the program's own if it has one.
    celery, url = Celery(app.name, set_as_current=not _others(_state)), app.address.broker_url
    celery.conf.update(
        broker_read_url=url,  # unlike broker_url, these win over another app's CELERY_BROKER_URL
        broker_write_url=url,
        task_default_queue=f"{app.name}.celery",
        task_routes=[JobRoutes(app)],
        control_exchange=app.name,
        event_exchange=f"{app.name}.events",
        event_queue_prefix=f"{app.name}.events",
        result_expires=None,
        timezone=_zone_for_celery(app.settings.timezone),
        broker_transport_options={
            f"{name}_key": f"{app.name}.{name}"
            for name in ("unacked", "unacked_index", "unacked_mutex")
        },
    )
    _supply_the_broker(celery, app.address, app.name)
    return adopt(app, celery)


def adopt(app: Owner, celery: "Celery") -> "Celery":
    """It reads none of Celery's settings, which would load them before the program is ready."""
    from celery import Celery, signals

    if not isinstance(celery, Celery):
        raise InvalidSettings(f"celery is {celery!r:.60}; expected your Celery app itself.")
    vars(celery)["apexq"] = app
    celery.steps["worker"].add(_BOOTSTEP)
    signals.celeryd_init.connect(_add_queues)
    signals.beat_init.connect(_require_our_scheduler)
    celery.on_after_configure.connect(_configure)
    if celery.configured:  # type: ignore[attr-defined]
        _configure(celery)
    return celery


def owner_of(celery: "Celery") -> Owner:
    owner: Owner = vars(celery)["apexq"]
    return owner


def verify(celery: "Celery") -> None:
    """For a worker or a beat, as it starts."""
    if celery.conf.beat_scheduler != SCHEDULER:
        raise InvalidSettings(_OTHER_SCHEDULER.format(celery.conf.beat_scheduler))


def leave_shared_tasks_to_their_app() -> None:
    """Celery makes a worker's app the current one, also where the program has another for tasks."""
    from celery import _state

    for other in _others(_state)[:1]:
        other.set_current()
        other.set_default()


def take_over_the_command(celery: "Celery") -> Any:
    import click

    context = click.get_current_context(silent=True)
    if context and type(context.obj).__module__.startswith("celery."):
        context.obj.app = celery
    return celery.user_options


def _others(state: Any) -> list["Celery"]:
    """The program's own Celery apps; first the current one."""
    apps = (each for each in state._get_active_apps() if each.set_as_current)
    current = state._tls.current_app
    return sorted(
        (each for each in apps if "apexq" not in vars(each)), key=lambda each: each is not current
    )


def _configure(sender: "Celery", **_: object) -> None:
    conf: Any = sender.conf
    if not conf.broker_write_url:
        app = owner_of(sender)
        _supply_the_broker(sender, address_in(app.settings), app.name)
    if _is_redis(conf.broker_write_url):
        conf.broker_transport_options = _REDIS_OPTIONS | conf.broker_transport_options
    for name, value in _DEFAULTS.items():
        if not conf.value_set_for(name):
            conf[name] = value


def _supply_the_broker(celery: Any, address: RedisAddress, app_name: str) -> None:
    from apexq.integrations.kombu import options_to_follow_the_slot

    conf, options = celery.conf, address.broker_options
    if address.may_be_cluster:
        options |= options_to_follow_the_slot(address, app_name)
    conf.broker_url = vars(celery)[_SUPPLIED] = address.broker_url
    conf.broker_transport_options = options | conf.broker_transport_options


def _is_redis(url: str | list[str] | None) -> bool:
    schemes = ("redis://", "rediss://", "redis+socket://", "sentinel://")
    return _joined(url or "").startswith(schemes)


def _joined(url: str | list[str]) -> str:
    return url if isinstance(url, str) else ";".join(url)


def _require_our_scheduler(sender: Any, **_: object) -> None:
    """`celery beat --scheduler` overrides the setting."""
    kinds = {f"{kind.__module__}:{kind.__name__}" for kind in type(sender.scheduler).__mro__}
    if "apexq" in vars(sender.app) and SCHEDULER not in kinds:
        raise SystemExit(f"Error: {_OTHER_SCHEDULER.format(sender.scheduler_cls)}")


def _zone_for_celery(name: str) -> object:
    zone = find_zone(name)
    return name if isinstance(zone, ZoneInfo) else zone


def _only_the_database(query: re.Match[str]) -> str:
    return "?" + "".join(re.findall(r"\bvirtual_host=\d+", query[0]))


def _through_kombu(broker: RedisAddress, celery: "Celery") -> RedisAddress:
    from apexq.integrations.kombu import pool_like

    return replace(broker, open_pool=partial(pool_like, celery.connection_for_write))


def _add_queues(instance: Any, **_: object) -> None:
    """Runs once the jobs are imported, and before `-Q` and `-X` choose among the queues."""
    from apexq.integrations.kombu import queue_for

    celery = instance.app
    if "apexq" in vars(celery):
        app, queues = owner_of(celery), celery.amqp.queues
        for name in (f"{app.name}.{queue}" for queue in app.registry.queues):
            is_on_redis = _is_redis(celery.conf.broker_read_url)
            queues.select_add(queues.get(name) or queue_for(name, is_on_redis))
