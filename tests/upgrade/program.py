"""A user's program, run under each release. `python -m` it with `fill` or `dump`."""

import dataclasses
import json
import sys
from datetime import timedelta
from pathlib import Path

from pydantic_core import to_jsonable_python

import apexq
from apexq import App, Batchable, FixedDelay, FixedRate, Queueable, Retry
from tests.support.journal import note, wait_at
from tests.support.waiting import wait_for

app = App("crm")
LONG = "é" * 2000


def ran(step, fails=False):
    note("ran", step=step, key=apexq.current().idempotency_key)
    if fails and not Path("mended").exists():
        raise ValueError(f"{step} is broken")


@app.job
class Work(Queueable):
    text: str = ""
    gate: str = ""
    fails: bool = False
    takes_name: str = ""

    def execute(self, ctx):
        if self.takes_name:
            app.schedule(self.takes_name, "@yearly", Work())
        ran("execute", self.fails)
        wait_at(self.gate)
        ctx.count("runs")
        return self.text


@app.job
class Guarded(Work):
    def finalize(self, ctx, error):
        ran("finalize")


@app.job(queue="later")
class Later(Work):
    pass


@app.job(scope=1)
class Sum(Batchable[int]):
    count: int = 4
    failing: list[int | str] = []
    stalls_at: list[int] = []

    def start(self, ctx):
        ran("start", "start" in self.failing)
        return range(self.count)

    def execute(self, ctx, scope):
        if ctx.chunk in self.stalls_at and Path("stall").exists():
            raise Retry(after="6s")
        ran(ctx.chunk, ctx.chunk in self.failing)
        ctx.count("sum", scope[0])

    def finish(self, ctx):
        ran("finish", "finish" in self.failing)
        return ctx.counts["sum"]


@app.job(scope=1, stateful=True)
class Stateful(Sum):
    seen: str = ""

    def execute(self, ctx, scope):
        super().execute(ctx, scope)
        self.seen += LONG

    def finish(self, ctx):
        return [super().finish(ctx), len(self.seen)]


# The first release had none of these.
HAS_WORKFLOWS = hasattr(apexq, "Throttle")
if HAS_WORKFLOWS:

    @app.job(throttle=apexq.Throttle("api", rate="1/d"))
    class Call(Work):
        pass

    @app.job(throttle=apexq.Throttle("own", rate="1/d", concurrency=1, per_tenant=True))
    class CallOwn(Work):
        def execute(self, ctx):
            if self.text == "refused" and Path("stall").exists():
                raise Retry(after="5s", throttle=app.registry.throttles["own"])
            return super().execute(ctx)

    @app.job
    class Gather(Queueable):
        def execute(self, ctx):
            ran("execute")
            return list(ctx.results)

    @app.job(scope=2)
    class Paged(Sum):
        def start(self, ctx):
            for page in range(ctx.resume_from or 0, 3):
                if page == 2 and not Path("mended").exists():
                    raise apexq.Fail("the API is down") if self.failing else Retry(after="6s")
                ctx.log.info("page %d", page)
                ctx.progress(page + 1, 3)
                ctx.count("pages")
                yield from range(3 * page, 3 * page + 3)
                if hasattr(apexq, "Checkpoint"):
                    yield apexq.Checkpoint(page + 1)
                else:
                    ctx.checkpoint(page + 1)

        def execute(self, ctx, scope):
            ran(ctx.chunk)
            ctx.count("sum", sum(scope))

    @app.job(scope=1)
    class Pausable(Sum):
        def execute(self, ctx, scope):
            super().execute(ctx, scope)
            if ctx.chunk == 1:
                app.pause(job="Pausable")


@app.scheduled(hour_of_day=3)
def declared(): ...


def ended(job_id):
    return app.jobs.wait(job_id, timeout=60).id


def set_quota(limit):
    slots = 5 if HAS_WORKFLOWS else 4
    settings = f'lease = "3s"\n[limits]\nactive_batches = {slots}\ndaily_executions = {limit}\n'
    Path("apexq.toml").write_text(settings + "kept_for_schedules = 0" * HAS_WORKFLOWS)
    wait_for(lambda: app.usage().daily_executions.limit == limit)


def make_ended_jobs(ids):
    ids["long"] = ended(app.enqueue(Work(text=LONG)))
    ids["failed"] = ended(app.enqueue(Guarded(fails=True)))
    ids["aborted"] = app.enqueue(Work(), delay="1d")
    app.abort(ids["aborted"])
    for name, failing in {"chunks": [2, 3], "start": ["start"], "finish": [1, "finish"]}.items():
        ids[f"failed {name}"] = ended(app.execute_batch(Sum(failing=failing)))
    ids["many errors"] = ended(app.execute_batch(Sum(count=450, failing=list(range(451)))))
    _, ids["failed link"], _, ids["skipped"] = app.chain(Work(), Work(fails=True), Work(), Work())
    ended(ids["skipped"])
    ids["conflict"], ids["after conflict"] = app.chain(
        Work(takes_name="Taken", gate="take"), Work()
    )
    wait_for(lambda: ids["conflict"] in Path("journal").read_text())
    app.schedule("Taken", "@yearly", Work())
    Path("take").touch()
    ended(ids["after conflict"])


def make_triggers(ids):
    app.schedule("Paused", FixedRate("100ms"), Work(), overlap="allow")
    app.schedule("Complete", app.now(), Work(fails=True))
    app.abort(app.schedule("Deleted", "@daily", Work()))
    app.schedule("Paris", "0 0 2 29 2 ?", Work(text=LONG), zone="Europe/Paris")
    app.triggers.reschedule("declared", "0 0 5 29 2 ?")
    app.schedule("Blocked", FixedRate("500ms"), Later())
    app.schedule("Gap", FixedDelay("200ms"), Later())
    wait_for(lambda: app.triggers.get("Blocked").state == "BLOCKED")
    for number in range(7):
        ids[f"requested {number}"] = app.triggers.run_now("Blocked")
    app.triggers.pause("Paused")
    wait_for(lambda: all(run.ended_at or run.missed for run in app.triggers.runs("Paused")))


def make_stages(ids):
    stage = [Work(text="a"), Work(text="b", fails=True)]
    (_, ids["failed member"]), ids["skipped gather"] = app.chain(stage, Gather(), tags=["t"])
    ended(ids["skipped gather"])
    stage = [Work(text="c"), Later(text="d"), Work(text=LONG)]
    (*_, third), ids["gather"] = app.chain(stage, Gather(), tenant="acme", priority=3)
    ended(third)
    ids["failed pages"] = ended(app.execute_batch(Paged(failing=[1])))


def make_throttled_jobs(ids):
    ended(app.enqueue(Call()))
    ids["throttled"] = app.enqueue(Call(), expires="1d")
    ended(app.enqueue(CallOwn(), tenant="a"))
    ids["throttled tenant"] = app.enqueue(CallOwn(), tenant="a")
    ids["refused"] = app.enqueue(CallOwn(text="refused"), tenant="b")
    wait_for(lambda: app.jobs.get(ids["refused"]).attempts)
    ids["suspended"] = app.execute_batch(Pausable(), tenant="b")
    wait_for(lambda: app.jobs.get(ids["suspended"]).job_items_processed)
    ids["paged"] = app.execute_batch(Paged())
    wait_for(lambda: app.jobs.get(ids["paged"]).progress == (2, 3))
    outbox_row = app.prepare_for_later(Work(), {"job_id": "outbox", "tags": ["t"], "expires": "1d"})
    Path("outbox row").write_text(json.dumps(outbox_row))


def make_open_batches(ids):
    app.jobs.retry(ids["retrying"])
    ids["half run"] = app.execute_batch(Sum(count=8, stalls_at=[3, 5]), concurrency=2)
    ids["stateful"] = app.execute_batch(Stateful(stalls_at=[3]))
    for name, attempts in {"retrying": 8, "half run": 6, "stateful": 4}.items():
        wait_for(lambda: app.jobs.get(ids[name]).attempts >= attempts)  # noqa: B023
    set_quota(app.usage().daily_executions.used + 30)
    ids["reserving"] = app.execute_batch(Sum(count=100))
    wait_for(lambda: app.jobs.get(ids["reserving"]).held_for == "quota")
    if HAS_WORKFLOWS:
        ids["takes a slot"] = app.execute_batch(Sum(stalls_at=[1]))
        wait_for(lambda: app.jobs.get(ids["takes a slot"]).attempts > 1)
        assert app.jobs.get(ids["suspended"]).held_for == "slot"
    app.pause("batch")
    for number in range(3):
        ids[f"batch {number}"] = app.execute_batch(Sum())
    app.flex_queue.move_to_front(ids["batch 2"])


def make_waiting_jobs(ids):
    ids["delayed"] = app.enqueue(Work(), delay="5s")
    ids["next year"] = app.enqueue(Work(), at=app.now() + timedelta(days=365))
    ids["unique"] = app.enqueue(Later(), unique_key="k")
    ids["first link"], ids["last link"] = app.chain(Later(), Work())
    ids["running"] = app.enqueue(Guarded(gate="go"))
    wait_for(lambda: ids["running"] in Path("journal").read_text())
    for _ in range(30):
        ids["held"] = app.enqueue(Later(), on_quota="hold")


def fill():
    ids = {}
    set_quota(10**6)
    app.pause("later")
    make_ended_jobs(ids)
    app.enqueue_many(Later(text=str(number)) for number in range(2000))
    make_triggers(ids)
    if HAS_WORKFLOWS:
        make_stages(ids)
    ids["retrying"] = ended(app.execute_batch(Sum(failing=[1, 2, 3], stalls_at=[2])))
    Path("stall").touch()
    if HAS_WORKFLOWS:
        make_throttled_jobs(ids)
    make_open_batches(ids)
    make_waiting_jobs(ids)
    return ids


def dump():
    jobs, triggers = list(app.jobs.list()), list(app.triggers.list(include_ended=True))
    health = dataclasses.asdict(app.health())
    return {
        "jobs": jobs,
        "errors": {job.id: app.jobs.errors(job.id) for job in jobs if not job.ok},
        "logs": {job.id: app.jobs.logs(job.id) for job in jobs if job.name == "Paged"},
        "triggers": triggers,
        "runs": {trigger.id: app.triggers.runs(trigger.id) for trigger in triggers},
        "flex queue": [job.id for job in app.flex_queue.list()],
        "usage": app.usage(),
        "queues": {
            name: [queue["waiting"], queue["paused"]] for name, queue in health["queues"].items()
        },
        "health": [health[name] for name in ("paused", "delayed", "fires")],
        "paused jobs": health.get("paused_jobs", []),
        "throttles": health.get("throttles", {}),
        "outcomes": sorted(health["outcomes"].items()),
    }


if __name__ == "__main__":
    print(json.dumps(to_jsonable_python({"fill": fill, "dump": dump}[sys.argv[1]]())))
