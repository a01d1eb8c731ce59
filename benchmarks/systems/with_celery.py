from datetime import UTC, datetime, timedelta

from celery import Celery, chord
from celery.schedules import crontab
from celery.schedules import schedule as interval

from benchmarks.systems import REDIS_URL, work

CELERY = ["celery", "--quiet", "-A", __name__]
WORKER = [*CELERY, "worker", "--concurrency", "2", "--without-mingle", "--without-gossip"]
BEAT = [*CELERY, "beat", "--scheduler", "redbeat.RedBeatScheduler"]
QUEUE = "celery"

app = Celery("bench", broker=REDIS_URL, backend=REDIS_URL)
app.conf.redbeat_redis_url = REDIS_URL


@app.task(acks_late=True)
def recorded(number):
    work(number)


@app.task(ignore_result=True)
def unrecorded(number):
    work(number)


@app.task
def add_up(numbers):
    return sum(numbers)


@app.task
def echo(number):
    return number


def enqueue(count, first=0):
    """Without a result, which is Celery's fastest."""
    for number in range(first, first + count):
        unrecorded.apply_async([number])


def enqueue_recorded(count):
    for number in range(count):
        recorded.apply_async([number])


def backlog():
    return app.backend.client.llen(QUEUE)


def run_batch(count, lanes):
    chunks = (add_up.s(list(range(first, first + 200))) for first in range(0, count, 200))
    # Following its parents, `get` would check every chunk again each time that it wakes.
    return chord(list(chunks))(add_up.s()).get(follow_parents=False)


def run_stages(width, count):
    assert count == 1
    return chord([echo.s(number) for number in range(width)])(add_up.s()).get(follow_parents=False)


def schedule(times, varied):
    """A crontab for a time on the minute. RedBeat has no finer one, so any other is an interval."""
    from redbeat import RedBeatSchedulerEntry

    day = timedelta(days=1)
    for number, time in enumerate(times):
        due = datetime.fromtimestamp(time, UTC)
        when = interval(day) if time % 60 else crontab(due.minute, due.hour)
        name, task = f"schedule {number}", unrecorded.name
        RedBeatSchedulerEntry(name, task, when, [-1], last_run_at=due - day, app=app).save()
