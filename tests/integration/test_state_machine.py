"""Drives the real store through random histories, as producers, workers and a beat would."""

import copy
import itertools
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from apexq import (
    CronError,
    DuplicateJob,
    FixedDelay,
    FixedRate,
    InvalidState,
    LimitExceeded,
    NotFound,
    QuotaExceeded,
    upgrading,
)
from apexq.store.connection import present
from apexq.times import DAY, HOUR, MINUTE, SECOND
from apexq_beat.duties.firing import Firing
from apexq_testkit import Harness
from tests.conftest import MONDAY
from tests.integration.random_jobs import JOBS, OPTIONS, WAITS, app
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT, Stored

LEASE = 15 * SECOND
REFUSALS = (DuplicateJob, InvalidState, LimitExceeded, NotFound, QuotaExceeded)
FAILURE = {"type": "Error", "message": "it failed"}
PICK = st.integers(0, 50)


@dataclass
class Turn:
    token: str
    queue: str
    serial: int = 0
    claims: list = field(default_factory=list)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.harness = self.cleanup.enter_context(Harness(app, now=MONDAY))
        self.stored = self.cleanup.enter_context(closing(Stored(app.store.connection.address)))
        self.raw = self.stored.raw
        self.tokens = (f"token{number}" for number in itertools.count())
        ids = itertools.count()  # backoff's jitter derives from them
        self.cleanup.enter_context(patch("apexq.names.new_id", lambda kind: f"{kind}_{next(ids)}"))
        self.firing = Firing(app.store, "harness", None)
        self.cleanup.callback(self.raw.config_set, "maxmemory", 0)
        self.turns, self.throttled_starts = [], []
        self.charges, self.executions = {}, 0
        self.checkpoints, self.serials = {}, itertools.count(1)
        self.signals = {}
        self.prepared = {}  # by receipt: the claim, and the success that it has prepared
        self.send_everything_twice()
        app.now()

    def send_everything_twice(self):
        """As after a lost reply. What a client acts on must be the same both times."""
        connection = app.store.connection
        once = connection.transition

        def twice(name, *more, **args):
            first = once(name, *more, **args)
            if name in (
                "submit",
                "add_chunks",
                "checkpoint",
                "prepare",
                "retry",
                "run_now",
                "move",
                "end_delay",
            ):
                assert once(name, *more, **args) == first
            elif name == "exchange":
                again = once(name, *more, **args)
                assert again.get("lost") == first.get("lost")
                assert list(again.get("claims", ())) == list(first.get("claims", ()))
            elif name == "fire":
                assert not once(name, *more, **args)["fired"]
            return first

        connection.transition = twice

    def pick_job(self, pick, **filters):
        jobs = list(app.jobs.list(**filters))
        return jobs[pick % len(jobs)].id if jobs else "job_none"

    @rule(job=JOBS, options=OPTIONS)
    def submit(self, job, options):
        with suppress(*REFUSALS):
            app.enqueue(job, **options)

    @rule(
        stages=st.lists(JOBS | WAITS | st.lists(JOBS | WAITS, max_size=3), min_size=2, max_size=3),
        on_failure=st.sampled_from(["stop", "stop", "continue"]),
    )
    def chain(self, stages, on_failure):
        with suppress(*REFUSALS):
            app.chain(*stages, on_failure=on_failure)

    @rule(job=JOBS, when=st.sampled_from([FixedRate("1m"), FixedDelay("1m")]), allow=st.booleans())
    def schedule(self, job, when, allow):
        within = None if allow else "5m"
        overlap = "allow" if allow and isinstance(when, FixedRate) else "wait"
        with suppress(LimitExceeded):
            app.schedule("Trigger", when, job, overlap=overlap, replace=True, finish_within=within)

    @rule()
    def run_now(self):
        with suppress(*REFUSALS):
            app.triggers.run_now("Trigger")

    @rule()
    def backfill(self):
        with suppress(*REFUSALS, CronError):
            last_minutes = ("Trigger", app.now() - timedelta(minutes=2), app.now())
            app.triggers.backfill(*last_minutes)
            assert app.triggers.backfill(*last_minutes) == []

    @rule(pick=PICK)
    def abort(self, pick):
        with suppress(*REFUSALS):
            app.abort(self.pick_job(pick))

    @rule(pick=PICK)
    def retry(self, pick):
        with suppress(*REFUSALS):
            app.jobs.retry(self.pick_job(pick, status=["Failed", "Completed", "Aborted"]))

    @rule(tenant=st.sampled_from("ab"), retries=st.booleans())
    def act_on_all(self, tenant, retries):
        (app.jobs.retry_all if retries else app.jobs.abort_all)(tenant=tenant)

    @rule()
    def delete_the_trigger(self):
        with suppress(NotFound):
            app.abort("Trigger")

    @rule()
    def repair(self):
        upgrading.repair(app)

    @rule(name=st.sampled_from(["Many", "Limited"]), pauses=st.booleans())
    def pause_a_job(self, name, pauses):
        (app.pause if pauses else app.resume)(job=name)

    @rule(
        tenant=st.sampled_from("ab"),
        plan=st.fixed_dictionaries(
            {
                "weight": st.sampled_from([None, 3]),
                "daily_executions": st.sampled_from([None, 0, 4]),
            }
        ),
        pauses=st.sampled_from([False, False, True]),
    )
    def change_a_plan(self, tenant, plan, pauses):
        app.tenants.set(tenant, **plan)
        (app.pause if pauses else app.resume)(tenant=tenant)

    @rule(name=st.sampled_from("ab"))
    def signal(self, name):
        with suppress(LimitExceeded):
            if app.signal(name, value := next(self.serials)):
                assert self.signals.setdefault(name, value) == value

    @rule(pick=PICK)
    def end_a_delay(self, pick):
        with suppress(*REFUSALS):
            app.jobs.run_now(self.pick_job(pick))

    @rule(share=st.sampled_from([0, 0, 0, 0.85, 0.97]))
    def fill_memory(self, share):
        # Ballast makes the share the same whatever else the server holds, so a history repeats.
        self.raw.delete("ballast")
        self.raw.config_set("maxmemory", 0)
        if share:
            self.raw.setrange("ballast", 2**23, "x")
            self.raw.config_set("maxmemory", int(self.raw.info("memory")["used_memory"] / share))
        self.let_time_pass(SECOND)

    @rule(take=st.sampled_from([1, 3]))
    def wake_a_worker(self, take):
        self.begin_turn(take)

    def begin_turn(self, take=1):
        if queue := app.store.turns.next_queue():
            assert self.raw.llen(f"apexq:crm:wake:{queue}")
            self.raw.rpop(f"apexq:crm:wake:{queue}")
            self.turns.append(Turn(next(self.tokens), queue))
            self.exchange(self.turns[-1], [], take)
        return queue

    def exchange(self, turn, outcomes, take, committed=()):
        published = app.registry.published
        reply = app.store.turns.exchange(
            turn.token, turn.serial, turn.queue, published, LEASE, outcomes, take
        )
        for outcome, claim in zip(outcomes, committed, strict=True):
            is_recorded = not reply.is_lost and claim.step_id not in reply.dropped
            if is_recorded and outcome["outcome"] == "success":
                self.checkpoints.pop((claim.job_id, claim.label), None)
        for claim in reply.claims:
            assert claim.checkpoint == self.checkpoints.get((claim.job_id, claim.label))
        self.throttled_starts += [
            self.harness._now for each in reply.claims if "Limited" in each.name
        ]
        turn.serial, turn.claims = turn.serial + 1, turn.claims + reply.claims
        if not turn.claims:
            self.turns.remove(turn)
        return reply

    @rule(
        pick=PICK,
        hows=st.lists(
            st.sampled_from(["success"] * 4 + ["error"] * 3 + ["later", "put_back", "unstarted"]),
            min_size=1,
            max_size=3,
        ),
        chunks=st.sampled_from([0, 2, 3, 9, 20]),
        children=st.lists(st.tuples(JOBS, OPTIONS), max_size=2),
        aborts=st.none() | PICK,
        take=st.sampled_from([0, 1, 3]),
    )
    def commit(self, pick=0, hows=("success",), chunks=1, children=(), aborts=None, take=0):
        """Commits some of a turn's steps, or all; only then may it take more."""
        if not self.turns and not (self.begin_turn() and self.turns):
            return
        turn = self.turns[pick % len(self.turns)]
        ended = list(zip(turn.claims, hows, strict=False))
        turn.claims = turn.claims[len(ended) :]
        outcomes = [self.outcome(turn, claim, how, chunks, children) for claim, how in ended]
        for place, (claim, how) in enumerate(ended):
            for receipt, (owner, success) in self.prepared.items():
                if owner is claim and how == "success":
                    outcomes[place] = copy.deepcopy(success) | {"receipt": receipt}
        if aborts is not None and aborts % 3 == 0:
            outcomes[-1]["calls"].append({"op": "abort", "id": self.pick_job(aborts)})
        is_fenced = not self.raw.exists(f"{ROOT}lease:{turn.token}")
        before = audit(self.stored) if is_fenced else None
        reply = self.exchange(
            turn, outcomes, 0 if turn.claims else take, [each for each, _ in ended]
        )
        assert reply.is_lost == is_fenced
        if is_fenced:
            assert audit(self.stored) == before
        else:
            self.executions += sum(
                claim.name not in ("alert", "Single.finalize")
                and how not in ("put_back", "unstarted", "no_room")
                for (claim, _), how in zip(
                    ended, (each["outcome"] for each in outcomes), strict=True
                )
            )

    @precondition(lambda self: self.turns)
    @rule(pick=PICK, children=st.lists(JOBS, max_size=1))
    def checkpoint(self, pick, children):
        turn = self.turns[pick % len(self.turns)]
        claim, serial = turn.claims[0], next(self.serials)
        calls, counts = [app.prepare(job, {}) for job in children], {f"checkpoint {serial}": "1"}
        with suppress(InvalidState, LimitExceeded):  # it is to stop, or Redis is full
            effects = {"attempt": claim.attempt, "serial": serial, "checkpoint": str(serial)}
            effects |= present(calls=calls or None, counts=counts)
            effects |= {"chunks": 0} if claim.kind == "start" else {}
            app.store.turns.checkpoint(turn.token, claim, effects, None)
            self.checkpoints[claim.job_id, claim.label] = str(serial)

    @precondition(lambda self: self.turns)
    @rule(pick=PICK, children=st.lists(st.tuples(JOBS, OPTIONS), max_size=2))
    def prepare(self, pick, children):
        """The step is about to commit a database. Unless it then succeeds, it is in doubt."""
        turn = self.turns[pick % len(self.turns)]
        claim, receipt = turn.claims[0], f"receipt{next(self.serials)}"
        if not any(owner is claim for owner, _ in self.prepared.values()):
            success = self.outcome(turn, claim, "success", 2, children)
            with suppress(InvalidState):
                if success["outcome"] == "success":
                    app.store.turns.prepare(turn.token, claim, receipt, "db", success)
                    self.prepared[receipt] = claim, success

    @rule(is_committed=st.booleans())
    def resolve_doubts(self, is_committed):
        for receipt in sorted(app.store.receipts.in_doubt("db")):
            claim, _ = self.prepared[receipt]
            assert app.store.receipts.resolve(receipt, is_committed) == claim.job_id
            assert app.store.receipts.resolve(receipt, not is_committed) is None
            if is_committed:
                self.checkpoints.pop((claim.job_id, claim.label), None)

    def outcome(self, turn, claim, how, chunks, children):
        if claim.kind == "start":
            try:
                app.store.turns.add_chunks(turn.token, claim, 1, ["[1]"] * chunks)
            except LimitExceeded:
                how = "no_room"
            except InvalidState:
                pass  # it was aborted, or lost its lease
        assert (claim.records == "[1]") == (claim.kind == "chunk")
        return {
            "step": claim.step_id,
            "outcome": how,
            "calls": [app.prepare(job, options) for job, options in children],
            "counts": {claim.label if claim.chunk else f"{claim.kind}:{claim.generation}": "1"},
            "chunks": chunks,
            "concurrency": 5 if chunks == 9 else 2,
            "error": FAILURE,
            "delay": MINUTE,
            "room": 1000,
            **({"close": "shared"} if how == "later" and "Limited" in claim.name else {}),
        }

    @rule(steps=st.integers(2, 6), fail_every=st.integers(2, 7), take=st.sampled_from([0, 1, 3]))
    def work_for_a_while(self, steps, fail_every, take):
        for number in range(1, steps + 1):
            self.commit(hows=["success" if number % fail_every else "error"], chunks=3, take=take)

    @precondition(lambda self: self.turns)
    @rule(pick=PICK)
    def lose_a_lease(self, pick):
        """Its worker keeps the claims, and may yet try to commit."""
        app.store.turns.forfeit([self.turns[pick % len(self.turns)].token])

    @rule(length=st.sampled_from([SECOND, 4 * SECOND, 57 * SECOND, MINUTE, 20 * MINUTE, 13 * HOUR]))
    def let_time_pass(self, length):
        self.harness._now += length
        self.harness._check_in()
        self.firing.fire(self.harness._now)
        self.firing.plan_ahead(self.harness._now)
        app.store.upkeep.release()

    @invariant()
    def the_books_balance(self):
        jobs = audit(self.stored)
        for key in self.raw.scan_iter(ROOT + "quota:*", 1000):
            self.charges[int(key.rpartition(":")[2])] = sum(
                int(n) for name, n in self.raw.hgetall(key).items() if name != ":runs"
            )
        minute = self.harness._now // MINUTE
        assert sum(n for then, n in self.charges.items() if then >= minute - 1440) <= 14
        assert self.executions <= sum(self.charges.values())
        for job_id, job in jobs.items():
            assert set(self.raw.hvals(f"{ROOT}counts:{job_id}")) <= {"1"}  # one outcome per step
            if job["status"] == "Completed" and "total" in job:
                assert job["processed"] == job["total"]
            if job["status"] == "Completed" and "signal" in job:
                assert job["result"] in (str(self.signals.get(job["signal"])), job.get("fallback"))

    @invariant()
    def the_throttles_hold(self):
        starts = self.throttled_starts
        assert all(
            later - earlier >= MINUTE for earlier, later in zip(starts, starts[2:], strict=False)
        )
        for gate, running in self.raw.hgetall(ROOT + "permits").items():
            assert int(running) <= (2 if gate == "throttle:shared" else 1)

    def teardown(self):
        with self.cleanup:
            self.fill_memory(0)
            for name in app.health().paused_jobs:
                app.resume(job=name)
            for name in "ab":
                self.change_a_plan(name, {"weight": None, "daily_executions": None}, False)
                self.signal(name)
            with suppress(NotFound):
                app.abort("Trigger")
            for _ in range(200):
                while self.turns or self.begin_turn():
                    self.commit()
                self.resolve_doubts(True)
                if all(job.ended for job in app.jobs.list()):
                    break
                self.let_time_pass(DAY + MINUTE)
            assert all(job.ended for job in app.jobs.list())
            audit(self.stored)

            self.harness._now += 31 * DAY
            while app.store.upkeep.release() or app.store.upkeep.trim(app.settings.retention):
                pass
            assert set(self.raw.keys(ROOT + "*")) <= PERMANENT_KEYS


TestHistory = pytest.mark.timeout(600)(pytest.mark.slow(History.TestCase))
TestHistory.settings = settings(max_examples=60, stateful_step_count=50)
