"""Fires the triggers that are due."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, islice, takewhile

from pydantic_core import from_json

from apexq import StoreUnavailable
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.upkeep import CeleryMessage, Fire
from apexq.timing import load_timing
from apexq_beat.plan import plan_fire

log = EventLog("apexq.beat")

# Counting the times missed in a long outage is slow, and the lock must be renewed meanwhile.
_PLANNING_SECONDS = 0.25
_PAGE = 200

MessagesFor = Callable[[str], list[CeleryMessage] | None]


def fire_due(store: Store, beat: str, celery_messages: MessagesFor) -> None:
    """Fire some pages. The script checks the lock, and that each trigger is as it was read."""
    now, due = store.upkeep.due()
    deadline = time.monotonic() + _PLANNING_SECONDS
    in_time = takewhile(lambda _: time.monotonic() < deadline, due[1:])
    plans = (_plan(*trigger, now, celery_messages) for trigger in chain(due[:1], in_time))
    with ThreadPoolExecutor(1) as sender:  # so that Redis fires one page while we plan the next
        pages = iter(lambda: list(islice(plans, _PAGE)), [])
        sent = [sender.submit(copy_context().run, store.upkeep.fire, beat, page) for page in pages]
    for page in sent:
        if job_ids := page.result():
            log(logging.INFO, "triggers.fired", job_ids=job_ids)


def _plan(trigger_id: str, record: str, timing: str, now: int, messages_for: MessagesFor) -> Fire:
    try:
        trigger = from_json(record)
        fire = plan_fire(trigger, load_timing(timing), now)
        if "celery" in trigger and "time" in fire:
            _attach(fire, messages_for(trigger["name"]))
    except StoreUnavailable:
        raise
    except Exception as error:  # one broken trigger must not stop the others
        log(logging.ERROR, "trigger.broken", trigger_id=trigger_id, error=str(error))
        revision = 0
        with suppress(ValueError, TypeError, KeyError):
            revision = from_json(record)["revision"]
        cause = f"Its next fire time cannot be worked out ({type(error).__name__}). Reschedule it."
        return Fire(id=trigger_id, revision=revision, error=cause)
    return fire


def _attach(fire: Fire, messages: list[CeleryMessage] | None) -> None:
    if messages is None:
        fire["missed"], fire["last_missed"] = fire.get("missed", 0) + 1, fire.pop("time")
    else:
        fire["messages"] = messages
