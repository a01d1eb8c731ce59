"""An existing app's `beat_schedule`, as declared triggers that fire once across replicas.

Celery builds each message as usual, but it is captured, for the script that fires to push it.
"""

import logging
from typing import Any

from celery import beat, schedules
from kombu.exceptions import OperationalError
from kombu.utils.json import dumps

from apexq import Cron, FixedRate, InvalidSettings, JobType, StoreUnavailable, names
from apexq.client.calls import Payload
from apexq.logs import EventLog
from apexq.schedules.declared import Declaration
from apexq.schedules.timings import When, timing_for
from apexq.store.upkeep import CeleryMessage
from apexq.times import EPOCH

log = EventLog("apexq.beat")


class CeleryEntries:
    def __init__(self, scheduler: beat.Scheduler) -> None:
        self._scheduler: Any = scheduler
        self._producer: Any = None
        self._captured: list[CeleryMessage] = []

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
                timing_for(_when(name, entry.schedule), zone, zone),
                Payload({"name": entry.task, "type": JobType.QUEUEABLE, "queue": ""}, "{}"),
                is_celery_task=True,
            )
            for name, entry in self._scheduler.schedule.items()
        ]

    def messages(self, name: str) -> list[CeleryMessage] | None:
        """None if this beat cannot send the entry, as when another version declared it."""
        self._captured = []
        try:
            entry = self._scheduler.schedule[name]
            entry.options["retry"] = False  # a retry would reconnect, and no longer capture
            self._scheduler.apply_async(entry, producer=self._capturing_producer(), advance=False)
        except Exception as error:
            self._producer = None
            if any(isinstance(each, OperationalError) for each in (error, error.__context__)):
                raise StoreUnavailable(f"Celery cannot reach its broker: {error}") from None
            log(logging.ERROR, "celery_entry.not_sent", name=name, error=repr(error))
            return None
        return self._captured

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


def _when(name: str, schedule: Any) -> When:
    if type(schedule) is schedules.crontab:
        fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
        sizes = (60, 24, 31, 12, 7)
        values = (getattr(schedule, field) for field in fields)
        texts = (_listed(each, size) for each, size in zip(values, sizes, strict=True))
        # As in Spring, Sunday is 0 and both day fields must match.
        return Cron(f"0 {' '.join(texts)}", dialect="spring")
    if type(schedule) is schedules.schedule:
        every = vars(schedule)["run_every"]
        return FixedRate(every, anchor=EPOCH) if schedule.relative else FixedRate(every, every)
    raise InvalidSettings(
        f"beat_schedule[{name!r}] has a {type(schedule).__name__} schedule; expected a crontab or "
        f"an interval. Let a job work out such times, and schedule itself for each."
    )


def _listed(values: set[int], size: int) -> str:
    return "*" if len(values) == size else ",".join(map(str, sorted(values)))
