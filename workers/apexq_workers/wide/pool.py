"""Celery's pool in a wide worker. It runs only the app's own Celery tasks."""

from concurrent.futures import ThreadPoolExecutor

from celery.concurrency import thread
from celery.worker import state


class Pool(thread.TaskPool):
    executor: ThreadPoolExecutor

    def terminate_job(self, pid: int, signal: object = None) -> None:
        """No thread can be killed. Celery's own pool raises here, which breaks a cold shutdown."""

    def on_stop(self) -> None:
        self.executor.shutdown(wait=state.should_terminate is None, cancel_futures=True)
