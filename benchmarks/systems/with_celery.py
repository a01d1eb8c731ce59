from datetime import UTC, datetime, timedelta

from celery import Celery, chord
from celery.schedules import schedule as interval

from benchmarks.systems import REDIS_URL, work

CELERY = ["celery", "--quiet", "-A", __name__]
WORKER = [*CELERY, "worker", "--concurrency", "2", "--without-mingle", "--without-gossip"]
BEAT = [*CELERY, "beat", "--scheduler", "redbeat.RedBeatScheduler"]
QUEUE = "celery"

app = Celery("bench", broker=REDIS_URL, backend=REDIS_URL)
app.conf.update(task_acks_late=True, redbeat_redis_url=REDIS_URL)


@app.task
def recorded(number):
    work(number)


@app.task(ignore_result=True)
def unrecorded(number):
    work(number)


@app.task
def add_up(numbers):
    return sum(numbers)


def enqueue(count, first=0):
    """Without a result, which is Celery's fastest."""
    for number in range(first, first + count):
        unrecorded.apply_async([number])


def enqueue_recorded(count):
    for number in range(count):
        recorded.apply_async([number])


def run_batch(count, lanes):
    chunks = (add_up.s(list(range(first, first + 200))) for first in range(0, count, 200))
    return chord(chunks)(add_up.s()).get()


def schedule(times, varied):
    """RedBeat has one zone and no seconds in a crontab, so these are daily intervals."""
    from redbeat import RedBeatSchedulerEntry

    day = timedelta(days=1)
    for number, time in enumerate(times):
        last = datetime.fromtimestamp(time, UTC) - day
        name, task = f"schedule {number}", unrecorded.name
        RedBeatSchedulerEntry(name, task, interval(day), [-1], last_run_at=last, app=app).save()
