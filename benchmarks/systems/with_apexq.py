import zoneinfo
from datetime import UTC, datetime

from apexq import App, Batchable, Queueable
from benchmarks.systems import AT_ONCE, REDIS_URL, nap, nap_async, work

APEXQ = ["apexq", "-A", __name__]
WORKER = [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"]
NAP_WORKER = [*APEXQ, "worker", "--threads", AT_ONCE, "--loglevel", "warning"]
BEAT = [*APEXQ, "beat", "--loglevel", "warning"]
FLOWER = [*APEXQ, "dashboard", "--port", "0"]
QUEUE = "apexq:bench:wake:queueable"

app = App("bench", redis_url=REDIS_URL, limits={"daily_executions": 10**9, "scheduled_jobs": 10**6})


@app.job
class Work(Queueable):
    number: int

    def execute(self, ctx):
        work(self.number)


@app.job(burst=True)
class Burst(Work):
    pass


@app.job(burst=False)
class Single(Work):
    pass


@app.job
class Total(Batchable[int]):
    count: int

    def start(self, ctx):
        yield from range(self.count)

    def execute(self, ctx, scope):
        ctx.count("sum", sum(scope))


NAPS = {"plain": app.future(nap), "async": app.future(nap_async)}


def enqueue_naps(count, kind):
    enqueue_many(count, NAPS[kind].job)


def enqueue(count, first=0):
    for number in range(first, first + count):
        app.enqueue(Work(number=number))


def enqueue_many(count, job=Work):
    for first in range(0, count, 1000):
        app.enqueue_many(job(number=number) for number in range(first, min(first + 1000, count)))


def enqueue_bursts(count):
    enqueue_many(count, Burst)


def enqueue_singles(count):
    enqueue_many(count, Single)


def run_batch(count, lanes):
    return app.jobs.wait(app.execute_batch(Total(count=count), 200, lanes)).counts["sum"]


def backlog():
    return app.health().queues["queueable"].waiting


def clear_backlog():
    aborted = 0
    while backlog():  # a fire may come meanwhile
        aborted += app.jobs.abort_all(status="Queued")
    return aborted


def has_active_beat():
    return any(beat.holds_lock for beat in app.health().beats)


def schedule(times, varied):
    zones = sorted(zoneinfo.available_timezones()) if varied else ["UTC"]
    for number, time in enumerate(times):
        zone = zones[number % len(zones)]
        when = datetime.fromtimestamp(time, UTC)
        if time % 1 == 0:
            local = when.astimezone(zoneinfo.ZoneInfo(zone))
            when = f"{local:%S %M %H} * * ?"
            if varied:  # a day of the month and a year that no other has, besides today's
                other_day, other_year = 1 + number % 28, 1970 + number // 28 % 56
                years = f"{other_year},{local.year}-{2099 - number // 1568}"
                when = f"{local:%S %M %H %d},{other_day} * ? {years}"
        app.schedule(f"schedule {number}", when, Work(number=-1), zone=zone)
