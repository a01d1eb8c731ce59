"""`Backend`, for `django.tasks`.

It is imported only on use, since Celery imports each app's `tasks`, also before Django 6.0.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "Backend":
        raise AttributeError(name)
    from apexq.django.task_backend import Backend

    return Backend
