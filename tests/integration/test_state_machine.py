"""Drives the real store through random histories, as producers, workers and a beat would."""

import itertools
from contextlib import ExitStack, suppress
from unittest.mock import patch

import redis
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from apexq import (
    App,
    Batchable,
    DuplicateJob,
    FixedDelay,
    FixedRate,
    InvalidState,
    LimitExceeded,
    NotFound,
    Queueable,
    QuotaExceeded,
)
from apexq.store.steps import Claim
from apexq.times import DAY, HOUR, MINUTE, SECOND
from apexq_beat.firing import Firing
from apexq_testkit import Harness
from apexq_workers.runner import terms_for
from tests.conftest import MONDAY
from tests.support.audit import PERMANENT_KEYS, ROOT, audit

app = App("crm", limits={"daily_executions": 14, "active_batches": 2, "holding_batches": 2})
LEASE = 15 * SECOND
REFUSALS = (DuplicateJob, InvalidState, LimitExceeded, NotFound, QuotaExceeded)
FAILURE = {"type": "Error", "message": "it failed"}


@app.job(retries=1)
class Single(Queueable):
    def execute(self, ctx): ...

    def finalize(self, ctx, error): ...


@app.job
class Many(Batchable[int]):
    def start(self, ctx): ...

    def execute(self, ctx, scope): ...


@app.on_error
def alert(error): ...


JOBS = st.sampled_from([Single(), Many()])
OPTIONS = st.sampled_from(
    [{}, {}, {"delay": "1m"}, {"on_quota": "hold"}, {"unique_key": "k", "unique_until": "ended"}]
)
PICK = st.integers(0, 50)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.harness = self.cleanup.enter_context(Harness(app, now=MONDAY))
        self.raw = redis.Redis.from_url(str(app.store.connection.address), decode_responses=True)
        self.tokens = (f"token{number}" for number in itertools.count())
        ids = itertools.count()  # backoff's jitter derives from them
        self.cleanup.enter_context(patch("apexq.names.new_id", lambda kind: f"{kind}_{next(ids)}"))
        self.firing = Firing(app.store, "harness", None)
        self.claims, self.messages = [], []
        self.charges, self.executions = {}, 0
        self.send_everything_twice()
        app.now()

    def send_everything_twice(self):
        """As after a lost reply. What a client acts on must be the same both times."""
        connection = app.store.connection
        once = connection.transition

        def twice(name, **args):
            first = once(name, **args)
            if name in ("submit", "claim", "stage", "commit", "retry", "run_now", "move"):
                assert once(name, **args) == first
            elif name == "fire":
                assert not once(name, **args)["fired"]
            return first

        connection.transition = twice

    def pick_job(self, pick, **filters):
        jobs = list(app.jobs.list(**filters))
        return jobs[pick % len(jobs)].id if jobs else "job_none"

    @rule(job=JOBS, options=OPTIONS)
    def submit(self, job, options):
        with suppress(*REFUSALS):
            app.enqueue(job, **options)

    @rule(jobs=st.lists(JOBS, min_size=2, max_size=3))
    def chain(self, jobs):
        with suppress(*REFUSALS):
            app.chain(*jobs)

    @rule(job=JOBS, when=st.sampled_from([FixedRate("1m"), FixedDelay("1m")]), allow=st.booleans())
    def schedule(self, job, when, allow):
        overlap = "allow" if allow and isinstance(when, FixedRate) else "wait"
        app.schedule("Trigger", when, job, overlap=overlap, replace=True)

    @rule()
    def run_now(self):
        with suppress(*REFUSALS):
            app.triggers.run_now("Trigger")

    @rule(pick=PICK)
    def abort(self, pick):
        with suppress(*REFUSALS):
            app.abort(self.pick_job(pick))

    @rule(pick=PICK)
    def retry(self, pick):
        with suppress(*REFUSALS):
            app.jobs.retry(self.pick_job(pick, status=["Failed", "Completed"]))

    @rule(fate=st.sampled_from(["claimed"] * 4 + ["lost"]))
    def deliver(self, fate):
        self.take_a_message(fate)

    def take_a_message(self, fate="claimed"):
        if message := app.store.steps.take_message():
            self.messages.append(message)
            if fate == "claimed":
                self.claim(*message)
        return message

    @precondition(lambda self: self.messages)
    @rule(pick=PICK)
    def deliver_again(self, pick):
        self.claim(*self.messages[pick % len(self.messages)])

    def claim(self, name, job_id, step):
        terms = terms_for(app, app.registry.get(name), step)
        claim = app.store.steps.claim(job_id, step, next(self.tokens), LEASE, terms)
        if isinstance(claim, Claim):
            self.claims.append(claim)

    @rule(
        pick=PICK,
        how=st.sampled_from(["success"] * 4 + ["error"] * 3 + ["later", "unfit"]),
        chunks=st.sampled_from([0, 2, 3, 9, 20]),
        children=st.lists(st.tuples(JOBS, OPTIONS), max_size=2),
        burst=st.sampled_from([None, "batch", "name"]),
    )
    def commit(self, pick=0, how="success", chunks=1, children=(), burst=None):
        if not self.claims and not (self.take_a_message() and self.claims):
            return
        claim, steps = self.claims.pop(pick % len(self.claims)), app.store.steps
        if claim.step == "start":
            steps.stage(claim, 1, ["[1]"] * chunks)
        assert (claim.records == "[1]") == claim.step.isdigit()
        outcome = {
            "outcome": how,
            "calls": [app.prepare(job, **options) for job, options in children],
            "counts": {
                claim.step if claim.step.isdigit() else f"{claim.step}:{claim.generation}": "1"
            },
            "chunks": chunks,
            "concurrency": 2,
            "error": FAILURE,
            "delay": MINUTE,
        }
        is_fenced = not self.raw.hexists(ROOT + "leases", claim.token)
        before = audit(self.raw)[1] if is_fenced else None
        receipt = steps.commit(claim, outcome, LEASE, burst)
        assert receipt.lease_was_lost == is_fenced
        if is_fenced:
            assert audit(self.raw)[1] == before
        elif how != "unfit":
            self.executions += app.jobs.get(claim.job_id).name in ("Single", "Many")
        if receipt.next_claim:
            self.claims.append(receipt.next_claim)

    @rule(steps=st.integers(2, 6), fail_every=st.integers(2, 7))
    def work_for_a_while(self, steps, fail_every):
        for number in range(1, steps + 1):
            self.commit(how="success" if number % fail_every else "error", chunks=3)

    @precondition(lambda self: self.claims)
    @rule(pick=PICK)
    def lose_a_lease(self, pick):
        """Its worker keeps the claim, and may yet try to commit."""
        app.store.steps.forfeit([self.claims[pick % len(self.claims)].token])

    @rule(length=st.sampled_from([SECOND, 4 * SECOND, 57 * SECOND, MINUTE, 20 * MINUTE, 13 * HOUR]))
    def let_time_pass(self, length):
        self.harness._now += length
        self.harness._check_in()
        self.firing.fire(self.harness._now)
        self.firing.plan_ahead(self.harness._now)
        app.store.upkeep.release()
        app.store.upkeep.redeliver(grace=0)

    @invariant()
    def the_books_balance(self):
        _, jobs = audit(self.raw)
        for key in self.raw.scan_iter(ROOT + "quota:*", 1000):
            self.charges[int(key.rpartition(":")[2])] = sum(map(int, self.raw.hvals(key)))
        minute = self.harness._now // MINUTE
        assert sum(n for then, n in self.charges.items() if then >= minute - 1440) <= 14
        assert self.executions <= sum(self.charges.values())
        for job_id, job in jobs.items():
            assert set(self.raw.hvals(f"{ROOT}counts:{job_id}")) <= {"1"}  # one outcome per step
            if job["status"] == "Completed" and "total" in job:
                assert job["processed"] == job["total"]

    def teardown(self):
        with self.cleanup, self.raw:
            with suppress(NotFound):
                app.abort("Trigger")
            for _ in range(200):
                while self.claims or self.take_a_message():
                    self.commit()
                if all(job.ended for job in app.jobs.list()):
                    break
                self.let_time_pass(DAY + MINUTE)
            assert all(job.ended for job in app.jobs.list())
            audit(self.raw)

            self.harness._now += 31 * DAY
            while app.store.upkeep.trim(app.settings.retention):
                pass
            assert set(self.raw.keys(ROOT + "*")) <= PERMANENT_KEYS


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=80, stateful_step_count=50)
