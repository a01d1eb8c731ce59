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
_OTHER_SCHEDULER = (
    "Celery's beat scheduler is {!r}, which would never fire apexq's triggers. Remove "
    "beat_scheduler and --scheduler. `apexq import-periodic-tasks` takes over django-celery-beat's."
)

# Set only where an existing app has not chosen for itself.
_DEFAULTS = {
    "worker_consumer": "apexq_workers.consumer:Consumer",
    "worker_disable_prefetch": True,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,
}


class Owner(Protocol):
    """What setting up a Celery app needs to know about the apexq app that it will serve."""

    name: str
    settings: Settings
    registry: Registry

    @property
    def address(self) -> RedisAddress: ...


def address_in(settings: Settings) -> RedisAddress:
    return RedisAddress.parse(
        settings.redis_url.get_secret_value() if settings.redis_url else DEFAULT_URL,
        settings.sentinel_master,
        settings.sentinel_password.get_secret_value() if settings.sentinel_password else None,
    )


def address_of_adopted(settings: Settings, celery: "Celery") -> RedisAddress:
    """The setting redis_url; without it, whatever kombu makes of the app's own settings."""
    conf = celery.conf
    if settings.redis_url:
        address = address_in(settings)
    else:
        address = _broker_address(celery, conf.broker_write_url)
        address = replace(address, open_pool=partial(_kombus_pool, celery))
    _require_broker_at(address, celery)
    return replace(address, list_prefix=conf.broker_transport_options.get("global_keyprefix", ""))


def create(app: Owner) -> "Celery":
    from celery import Celery, _state  # a producer never needs them

    # A `shared_task` goes to the current app, which must stay the program's own if it has one.
    celery, url = Celery(app.name, set_as_current=not _others(_state)), app.address.broker_url
    celery.conf.update(
        broker_url=url,
        broker_read_url=url,  # unlike broker_url, these win over another app's CELERY_BROKER_URL
        broker_write_url=url,
        task_default_queue=f"{app.name}.celery",
        control_exchange=app.name,
        event_exchange=f"{app.name}.events",
        event_queue_prefix=f"{app.name}.events",
        result_expires=None,
        timezone=_zone_for_celery(app.settings.timezone),
        broker_transport_options={
            **app.address.broker_options,
            **{
                f"{name}_key": f"{app.name}.{name}"
                for name in ("unacked", "unacked_index", "unacked_mutex")
            },
        },
    )
    return adopt(app, celery)


def adopt(app: Owner, celery: "Celery") -> "Celery":
    """It reads none of Celery's settings, which would load them before the program is ready."""
    from celery import signals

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


def verify(app: Owner, celery: "Celery") -> None:
    """For a worker or a beat, as it starts."""
    _require_broker_at(app.address, celery)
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
    options = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}
    if not conf.broker_write_url:
        address = address_in(owner_of(sender).settings)
        conf.broker_url = address.broker_url
        options |= address.broker_options
    conf.broker_transport_options = options | conf.broker_transport_options
    conf.accept_content = sorted({*conf.accept_content, "json"})
    for name, value in {**_DEFAULTS, "beat_scheduler": SCHEDULER}.items():
        if not conf.value_set_for(name):
            conf[name] = value


def _require_broker_at(address: RedisAddress, celery: "Celery") -> None:
    """Scripts push Celery's messages themselves, so the broker must be the store."""
    for url in (celery.conf.broker_read_url, celery.conf.broker_write_url):
        broker = _broker_address(celery, url or "")
        if not broker.is_same_database(address):
            raise InvalidSettings(
                f"Celery's broker is {broker}, and apexq's store is {address}. They must be "
                f"one Redis database, so that a job and its message are written together. "
                f"Set only redis_url or only the broker, or make them equal."
            )


def _require_our_scheduler(sender: Any, **_: object) -> None:
    """`celery beat --scheduler` overrides the setting."""
    kinds = {f"{kind.__module__}:{kind.__name__}" for kind in type(sender.scheduler).__mro__}
    if "apexq" in vars(sender.app) and SCHEDULER not in kinds:
        raise SystemExit(f"Error: {_OTHER_SCHEDULER.format(sender.scheduler_cls)}")


def _zone_for_celery(name: str) -> object:
    zone = find_zone(name)
    return name if isinstance(zone, ZoneInfo) else zone


def _broker_address(celery: "Celery", url: str | list[str]) -> RedisAddress:
    """Only where it is. How to connect is kombu's to say."""
    url = url if isinstance(url, str) else ";".join(url)
    scheme = url.partition("://")[0]
    if not scheme.startswith(("redis", "sentinel")):
        raise InvalidSettings(
            f"Celery's broker is {scheme[:12]}://…, and apexq needs it to be Redis: a job and its "
            f"message are written together. Move the broker, or let apexq make its own Celery app."
        )
    without_options = re.sub(r"\?[^;]*", _only_the_database, url)
    return RedisAddress.parse(
        without_options, celery.conf.broker_transport_options.get("master_name")
    )


def _only_the_database(query: re.Match[str]) -> str:
    return "?" + "".join(re.findall(r"\bvirtual_host=\d+", query[0]))


def _kombus_pool(celery: "Celery", overrides: dict[str, Any]) -> Any:
    """A pool of its own, made as kombu makes one: with its TLS, credentials and Sentinels."""
    connection = celery.connection_for_write()
    transport: Any = connection.transport
    kombus = transport.Channel

    def parameters(channel: Any, asynchronous: bool = False) -> Any:
        return kombus._connparams(channel, asynchronous) | overrides

    return type("Channel", (kombus,), {"_connparams": parameters})(transport).pool


def _add_queues(instance: Any, **_: object) -> None:
    """Runs once the jobs are imported, and before `-Q` and `-X` choose among the queues."""
    from kombu import Exchange, Queue

    celery = instance.app
    if "apexq" in vars(celery):
        app = owner_of(celery)
        # A wake needs no acknowledging. But that is what limits prefetch, and a task of the app's
        # own that shares the queue may rely on it.
        acks_late = any(task.acks_late for task in celery.tasks.values())
        no_ack = bool(celery.conf.worker_disable_prefetch) and not acks_late
        for name in (f"{app.name}.{queue}" for queue in app.registry.queues):
            queue = Queue(name, Exchange(name), routing_key=name, no_ack=no_ack)
            celery.amqp.queues.select_add(queue)
