"""An existing app's `beat_schedule`, as declared triggers that fire once across replicas.

Celery builds each message as usual. If the broker is the store, the message is captured, and the
script that fires pushes it. For any other broker, see celery_sender.py.
"""

import copy
import json
import logging
import uuid
from functools import cached_property
from typing import Any

from celery import beat
from kombu.exceptions import OperationalError
from kombu.utils.json import dumps

from apexq import App, InvalidSettings, JobType, StoreUnavailable, names
from apexq.client.calls import Payload
from apexq.client.declared import Declaration
from apexq.integrations.celery import is_broker_the_store
from apexq.integrations.celery_schedules import when_of
from apexq.logs import EventLog
from apexq.schedules.timings import AskedTiming, Timing, load_timing, timing_for
from apexq.store.upkeep import CeleryMessage, DueTrigger, Fire, UnsentFire
from apexq.times import MINUTE, SECOND, instant_ms, to_datetime

log = EventLog("apexq.beat")

_SHORTEST_PAUSE, _LONGEST_PAUSE = 100, 5 * MINUTE  # between asking a schedule and asking it again


class CeleryEntries:
    def __init__(self, app: App, scheduler: beat.Scheduler) -> None:
        self._app = app
        self._scheduler: Any = scheduler
        self._producer: Any = None
        self.has_fired = False  # the scheduler resets it
        self._captured: list[CeleryMessage] = []

    @cached_property
    def are_sent_by_the_script(self) -> bool:
        app = self._app
        return is_broker_the_store(app, app.celery) and not app.store.connection.is_on_cluster()

    def declarations(self) -> list[Declaration]:
        conf = self._scheduler.app.conf
        zone = str(conf.timezone or "UTC")
        if self._scheduler.schedule and not (conf.timezone or conf.enable_utc):
            raise InvalidSettings(
                "Celery has enable_utc = False and no timezone, so beat_schedule would follow each "
                "replica's own zone. Set timezone, such as 'Europe/Paris'."
            )
        return [
            Declaration(
                names.label(name, "The name of an entry of beat_schedule"),
                _timing(entry.schedule, zone),
                Payload({"name": entry.task, "type": JobType.QUEUEABLE, "queue": ""}, "{}"),
                is_celery_task=True,
            )
            for name, entry in self._scheduler.schedule.items()
        ]

    def complete(self, trigger: DueTrigger, fire: Fire) -> None:
        """Adds the messages. The time is missed if this version of the app cannot make them."""
        name, is_captured = trigger.record["name"], self.are_sent_by_the_script
        self.has_fired = True
        try:
            entry = self._entry(name, trigger.args)
            if isinstance(load_timing(trigger.timing), AskedTiming):
                _ask(entry, trigger, fire)
            if "time" in fire and is_captured:
                fire["messages"] = self._messages(entry)
        except Exception as error:
            self._producer = None
            if any(isinstance(each, OperationalError) for each in (error, error.__context__)):
                raise StoreUnavailable(f"Celery cannot reach its broker: {error}") from None
            log(logging.ERROR, "celery_entry.not_sent", name=name, error=repr(error))
            fire["missed"], fire["last_missed"] = fire.get("missed", 0) + 1, fire.pop("time")

    def send(self, fire: UnsentFire, producer: Any) -> None:
        try:
            entry = copy.copy(self._entry(fire.name, fire.args))
        except KeyError:
            why = "It is no longer in beat_schedule."
            return log(logging.ERROR, "celery_entry.not_sent", name=fire.name, error=why)
        # If the message is ever sent twice, both copies have this id.
        task_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{self._app.name}/{fire.name}/{fire.time}")
        entry.options = {"task_id": str(task_id), **entry.options}
        return self._apply(entry, producer)

    def _entry(self, name: str, stored: str) -> Any:
        """A task that was imported has all of its entry in its trigger's arguments."""
        if imported := json.loads(stored):
            return beat.ScheduleEntry(name, **imported, app=self._scheduler.app)
        return self._scheduler.schedule[name]

    def _messages(self, entry: Any) -> list[CeleryMessage]:
        self._captured = []
        self._apply(entry, self._capturing_producer())
        return self._captured

    def _apply(self, entry: Any, producer: Any) -> None:
        entry.options["retry"] = False  # a retry would reconnect, and no longer capture
        self._scheduler.last_error = None
        # Sentry Crons listens to `apply_entry`. That hides errors, so the scheduler keeps them.
        self._scheduler.apply_entry(entry, producer=producer)
        if self._scheduler.last_error:
            raise self._scheduler.last_error

    def _capturing_producer(self) -> Any:
        if self._producer is None:
            celery = self._scheduler.app
            connection = celery.connection_for_write()
            transport = connection.transport
            transport.Channel = type("Channel", (transport.Channel,), {"_put": self._capture()})
            connection.ensure_connection(max_retries=0)
            self._producer = celery.amqp.Producer(connection, auto_declare=False)
        return self._producer

    def _capture(self) -> Any:
        def put(channel: Any, queue: str, message: Any, **_: object) -> None:
            priority = channel._get_message_priority(message, reverse=False)
            key = channel.global_keyprefix + channel._q_for_pri(queue, priority)
            self._captured.append({"list": key, "body": dumps(message)})

        return put


def _timing(schedule: Any, zone: str) -> Timing:
    when = when_of(schedule)
    return timing_for(when, zone, zone) if when else AskedTiming(type(schedule).__name__, zone)


def _ask(entry: Any, trigger: DueTrigger, fire: Fire) -> None:
    """On this beat's clock, as Celery would. Of replicas that all say yes, the store takes one."""
    now = max(instant_ms(entry.default_now(), "now"), trigger.due)
    fire["next"] = now + _LONGEST_PAUSE  # if asking fails
    fire["first_asked"] = min(trigger.record.get("first_asked", now), now)
    last_run = trigger.record.get("previous", fire["first_asked"])
    entry.last_run_at = to_datetime(last_run).astimezone(entry.schedule.app.timezone)
    is_due, seconds = entry.is_due()
    if seconds is not None:
        fire["next"] = now + min(max(round(seconds * SECOND), _SHORTEST_PAUSE), _LONGEST_PAUSE)
    if is_due:
        fire["time"] = max(now, instant_ms(entry.default_now(), "now"))
    else:
        del fire["time"]
