import json
from contextlib import suppress
from datetime import timedelta

from asgiref.sync import async_to_sync
from django.db import transaction
from django.tasks import default_task_backend, signals
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.test import TransactionTestCase

from apexq_testkit import Harness
from shelter.app import app

REGISTERED_AT_START = [each.name for each in app.registry]

from shelter import tasks  # noqa: E402


class BackendTests(TransactionTestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(app, raise_errors=False))
        tasks.ran.clear()

    def finished(self, result, after="0s"):
        self.harness.advance(after)
        result.refresh()
        return result

    def test_a_worker_finds_the_tasks_and_reads_their_queues(self):
        assert "shelter.tasks.add" in REGISTERED_AT_START
        assert "slow" in app.registry.queues

    def test_a_result_goes_from_ready_to_successful(self):
        result = tasks.add.enqueue(1, b=2)
        assert (result.status, result.attempts, result.is_finished) == ("READY", 0, False)
        self.finished(result)
        assert (result.status, result.attempts, result.return_value) == ("SUCCESSFUL", 1, [3])
        stored = tasks.add.get_result(result.id)
        assert (stored.args, stored.kwargs, stored.backend) == ([1], {"b": 2}, "default")
        assert stored.enqueued_at <= stored.started_at <= stored.finished_at

    def test_an_async_task_is_enqueued_and_read_from_a_coroutine(self):
        result = async_to_sync(tasks.add_later.aenqueue)(1, 2)
        self.harness.drain()
        assert async_to_sync(tasks.add_later.aget_result)(result.id).return_value == 3

    def test_priority_queue_and_run_after(self):
        later = tasks.add.using(run_after=app.now() + timedelta(hours=1), queue_name="slow")
        result = later.enqueue(1)
        tasks.add.enqueue(2)
        tasks.add.using(priority=100).enqueue(3)
        assert (self.finished(result, "59m").status, tasks.ran) == ("READY", [3, 2])
        assert self.finished(result, "1m").status == "SUCCESSFUL"
        assert default_task_backend.get_result(result.id).task.queue_name == "slow"

    def test_a_failure_has_its_class_and_traceback_and_is_logged(self):
        for task in (tasks.parse, tasks.parse_later):
            with self.assertLogs("django.tasks", "ERROR") as logs:
                [error] = self.finished(task.enqueue("{")).errors
            assert error.exception_class is json.JSONDecodeError
            assert "json.loads(text)" in error.traceback
            assert logs.records[0].exc_info[0] is json.JSONDecodeError

    def test_the_context_has_the_attempt(self):
        result = self.finished(tasks.flaky.enqueue(), "1m")
        assert result.return_value == [2, result.id, "RUNNING"]

    def test_in_a_transaction_it_goes_through_the_outbox(self):
        with suppress(KeyError), transaction.atomic():
            dropped = tasks.add.enqueue(1)
            raise KeyError
        with transaction.atomic():
            kept = tasks.add.enqueue(2)
            assert (app.jobs.count(), tasks.add.get_result(kept.id).args) == (0, [2])
        assert (self.finished(kept).return_value, tasks.ran) == ([2], [2])
        with self.assertRaises(TaskResultDoesNotExist):  # noqa: PT027
            dropped.refresh()

    def test_bad_arguments_and_ids_get_djangos_errors(self):
        with self.assertRaises(TypeError):  # noqa: PT027
            tasks.add.enqueue(object())
        with self.assertRaises(TaskResultMismatch):  # noqa: PT027
            tasks.parse.get_result(tasks.add.enqueue(1).id)
        for result_id in ("", "unknown", '"'):
            with self.assertRaises(TaskResultDoesNotExist):  # noqa: PT027
                tasks.add.get_result(result_id)

    def test_the_signals_are_sent(self):
        seen = []

        def note(task_result, **_):
            seen.append(task_result.status)

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(note)
        self.finished(tasks.add.enqueue(1))
        assert seen == ["READY", "RUNNING", "SUCCESSFUL"]
