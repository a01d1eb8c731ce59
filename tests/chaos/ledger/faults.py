"""The faults that are aimed at guarantee 8, and those of faults.py that matter to it."""

import signal
import time
from contextlib import suppress
from functools import partial
from itertools import islice

from apexq import InvalidState, NotFound, StoreUnavailable
from tests.chaos import faults
from tests.chaos.faults import NoTarget, around_a_lease, one_of
from tests.chaos.ledger import traps
from tests.support.waiting import wait_for


def spring_trap(system, worker, moment, action):
    trap = system.cluster.directory / traps.FOLDER / f"{worker.process.pid}.{moment}.{action}"
    if trap.exists():
        raise NoTarget
    trap.touch()
    with suppress(TimeoutError):
        wait_for(lambda: not trap.exists(), 2)
    with suppress(FileNotFoundError):
        trap.unlink()
        raise NoTarget


def kill(moment, system, choices):
    with one_of(system, choices, "worker") as worker:
        spring_trap(system, worker, moment, "kill")
        if worker.has_threads:
            worker.process.wait()
            system.start(worker)


def freeze(moment, system, choices):
    with one_of(system, choices, "worker") as worker:
        spring_trap(system, worker, moment, "freeze")
        time.sleep(max(around_a_lease(choices), 0.5))
        worker.process.signal_all(signal.SIGCONT)


def abort(moment, system, choices):
    spring_trap(system, choices.choice(system.those("worker")), moment, "abort")


def cut_database_connections(system, choices):
    system.ledger.proxy.cut()


def lose_the_reply_to_a_commit(system, choices):
    proxy = system.ledger.proxy
    before = proxy.replies_lost
    proxy.lose_reply_to(b"COMMIT")
    with suppress(TimeoutError):
        wait_for(lambda: proxy.replies_lost > before, 2)


def act_by_hand(action, statuses, system, choices):
    with suppress(StoreUnavailable, InvalidState, NotFound):
        if jobs := list(islice(system.app.jobs.list(**statuses), 20)):
            return action(system.app, choices.choice(jobs).id)
    raise NoTarget


def retry(app, job_id):
    app.jobs.retry(job_id)


def abort_job(app, job_id):
    app.abort(job_id, stop=job_id[-1] in "0123")


FAULTS = {
    "kill_before_the_databases_commit": (partial(kill, "prepared"), 5),
    "kill_between_the_commits": (partial(kill, "committed"), 12),
    "freeze_before_the_databases_commit": (partial(freeze, "prepared"), 2),
    "freeze_between_the_commits": (partial(freeze, "committed"), 1),
    "abort_before_the_databases_commit": (partial(abort, "prepared"), 3),
    "abort_between_the_commits": (partial(abort, "committed"), 3),
    "cut_database_connections": (cut_database_connections, 3),
    "lose_the_reply_to_a_commit": (lose_the_reply_to_a_commit, 6),
    "abort_by_hand": (partial(act_by_hand, abort_job, {"status": ["Queued", "Processing"]}), 6),
    "retry_by_hand": (partial(act_by_hand, retry, {"ok": False}), 10),
    **{
        name: (faults.FAULTS[name][0], 1)
        for name in (
            *("kill_process", "terminate_process", "freeze_worker", "freeze_beat", "kill_redis"),
            *("cut_off", "cut_connections", "lose_replies", "rebuild_the_indexes"),
        )
    },
}
