"""The one Celery task. Its message only says "look at this step"."""

from typing import Any

from celery import Celery, Task
from celery.worker.request import Request

from apexq.integrations.celery import app_of
from apexq_workers.runner import BURST_SECONDS, run_message
from apexq_workers.slots import Slots

TASK_NAME = "apexq.step"  # it and the task's id are written by queues.lua
_NO_LIMIT = 10**9


def job_id_of(task_id: str) -> str:
    return task_id.rpartition(".")[0]


class StepFailed(Exception):
    """Tells Celery, and so Flower, of a failure that the store has already recorded."""


class StepRequest(Request):
    app: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # There is nothing to acknowledge on a queue that is consumed with no_ack.
        self.acknowledged = bool(self.app.amqp.queues[self.delivery_info["routing_key"]].no_ack)


class StepTask(Task):  # type: ignore[type-arg]
    name = TASK_NAME
    Request = "apexq_workers.task:StepRequest"
    acks_late = False
    ignore_result = True
    store_errors_even_if_ignored = False
    track_started = False
    typing = False
    slots: Slots

    def run(self, name: str, job_id: str, step: str, sequence: int) -> str:
        with self.slots.occupied_by(str(self.request.id)) as token:
            word, error = run_message(app_of(self.app), name, job_id, step, token, BURST_SECONDS)
        if word == "error":
            raise StepFailed(f"{name} raised {type(error).__name__}") from error
        return word


def register(celery: Celery, slots: Slots) -> Any:
    task: Any = celery.register_task(StepTask())
    task.slots = slots
    # Each job has its own timeout, so an existing app's settings for its tasks must not apply.
    task.rate_limit = None
    task.time_limit = celery.conf.task_time_limit and _NO_LIMIT
    task.soft_time_limit = celery.conf.task_soft_time_limit and _NO_LIMIT
    return task
