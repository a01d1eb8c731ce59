"""Makes a Celery app run apexq. Workers and beat are named as strings, to keep imports one-way."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from apexq.errors import InvalidSettings
from apexq.settings.schema import Settings
from apexq.store import RedisAddress
from apexq.store.address import DEFAULT_URL

if TYPE_CHECKING:
    from celery import Celery

    from apexq.app import App

SCHEDULER = "apexq_beat.scheduler:Scheduler"
_BOOTSTEP = "apexq_workers.bootstep:StepWorker"

# Set only where an existing app has not chosen for itself.
_DEFAULTS = {
    "worker_consumer": "apexq_workers.consumer:Consumer",
    "worker_disable_prefetch": True,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,
}


def store_address(settings: Settings, celery: "Celery | None") -> RedisAddress:
    """The setting redis_url; without it, an existing app's broker; without that, the default."""
    options = celery.conf.broker_transport_options if celery else {}
    if settings.redis_url is None and celery and celery.conf.broker_url:
        address = _broker_address(celery, celery.conf.broker_url)
    else:
        address = RedisAddress.parse(
            settings.redis_url.get_secret_value() if settings.redis_url else DEFAULT_URL,
            settings.sentinel_master,
            settings.sentinel_password.get_secret_value() if settings.sentinel_password else None,
        )
    return replace(address, list_prefix=options.get("global_keyprefix", ""))


def create(app: "App") -> "Celery":
    from celery import Celery  # a producer never needs it

    celery = Celery(app.name)
    celery.conf.update(
        task_default_queue=f"{app.name}.celery",
        control_exchange=app.name,
        event_exchange=f"{app.name}.events",
        event_queue_prefix=f"{app.name}.events",
        result_expires=None,
        timezone=app.settings.timezone,
        broker_transport_options={
            name: f"{app.name}.{name.removesuffix('_key')}"
            for name in ("unacked_key", "unacked_index_key", "unacked_mutex_key")
        },
    )
    return adopt(app, celery)


def adopt(app: "App", celery: "Celery") -> "Celery":
    from celery.signals import celeryd_init

    conf: Any = celery.conf
    options = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}
    if not conf.broker_url:
        conf.broker_url = app.address.broker_url
        options |= app.address.broker_options
    conf.broker_transport_options = options | conf.broker_transport_options
    conf.accept_content = sorted({*conf.accept_content, "json"})
    for name, value in {**_DEFAULTS, "beat_scheduler": SCHEDULER}.items():
        if not conf.value_set_for(name):
            conf[name] = value
    verify(app, celery)

    vars(celery)["apexq"] = app
    celery.steps["worker"].add(_BOOTSTEP)
    celeryd_init.connect(_add_queues)
    return celery


def app_of(celery: "Celery") -> "App":
    app: App = vars(celery)["apexq"]
    return app


def verify(app: "App", celery: "Celery") -> None:
    """Scripts push Celery's messages themselves, so the broker must be the store."""
    for url in {celery.conf.broker_read_url, celery.conf.broker_write_url}:
        broker = _broker_address(celery, url or "")
        if not broker.is_same_database(app.address):
            raise InvalidSettings(
                f"Celery's broker is {broker}, and apexq's store is {app.address}. They must be "
                f"one Redis database, so that a job and its message are written together. "
                f"Set only redis_url or only the broker, or make them equal."
            )
    if celery.conf.beat_scheduler != SCHEDULER:
        raise InvalidSettings(
            f"Celery's beat_scheduler is {celery.conf.beat_scheduler!r}, which would never fire "
            f"apexq's triggers. Remove that setting, and configure Celery before making the App."
        )


def _broker_address(celery: "Celery", url: str | list[str]) -> RedisAddress:
    url = url if isinstance(url, str) else ";".join(url)
    scheme = url.partition("://")[0]
    if not scheme.startswith(("redis", "sentinel")):
        raise InvalidSettings(
            f"Celery's broker is {scheme[:12]}://…, and apexq needs it to be Redis: a job and its "
            f"message are written together. Move the broker, or let apexq make its own Celery app."
        )
    options = celery.conf.broker_transport_options
    password = (options.get("sentinel_kwargs") or {}).get("password")
    return RedisAddress.parse(url, options.get("master_name"), password)


def _add_queues(instance: Any, **_: object) -> None:
    """Runs once the jobs are imported, and before `-Q` and `-X` choose among the queues."""
    from kombu import Exchange, Queue

    celery = instance.app
    if "apexq" in vars(celery):
        app = app_of(celery)
        # A wake needs no acknowledging. But that is what limits prefetch, and a task of the app's
        # own that shares the queue may rely on it.
        acks_late = any(task.acks_late for task in celery.tasks.values())
        no_ack = bool(celery.conf.worker_disable_prefetch) and not acks_late
        for name in (f"{app.name}.{queue}" for queue in app.registry.queues):
            queue = Queue(name, Exchange(name), routing_key=name, no_ack=no_ack)
            celery.amqp.queues.select_add(queue)
