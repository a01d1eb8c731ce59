"""For Django projects: add "apexq.django" to INSTALLED_APPS. It needs the extra 'django'."""

try:
    from apexq.django.atomic import atomic_step
    from apexq.django.on_commit import (
        chain_on_commit,
        enqueue_on_commit,
        execute_batch_on_commit,
        signal_on_commit,
    )
except ModuleNotFoundError as error:
    error.add_note("Install apexq with its 'django' extra.")
    raise

__all__ = [
    "atomic_step",
    "chain_on_commit",
    "enqueue_on_commit",
    "execute_batch_on_commit",
    "signal_on_commit",
]
