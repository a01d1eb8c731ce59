"""The faults. Each runs on a thread of its own, and puts right what it broke."""

import math
import signal
import time
from contextlib import contextmanager, suppress

import psutil
import redis

from apexq import JobRef, LimitExceeded, StoreUnavailable, upgrading
from tests.chaos.system import LEASE_SECONDS
from tests.support.stored import ROOT, Stored
from tests.support.waiting import wait_for

FAULTS = {}


class NoTarget(Exception):
    """What the fault would hit is in another fault, or is down."""


def fault(weight):
    def register(function):
        FAULTS[function.__name__] = (function, weight)
        return function

    return register


@contextmanager
def taking(lock):
    if not lock.acquire(blocking=False):
        raise NoTarget
    try:
        yield
    finally:
        lock.release()


@contextmanager
def one_of(system, choices, *roles):
    member = choices.choice(system.those(*roles))
    with taking(member.in_fault):
        system.require_alive(member)
        yield member


def around_a_lease(choices):
    return choices.uniform(0.2, 2.2) * LEASE_SECONDS


def freeze(process, seconds):
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        time.sleep(seconds)
        process.resume()


def a_child_of(member, choices):
    # Celery exits on purpose if a pool process dies before the worker has started to consume.
    is_working = member.process.is_running and "event=step." in member.process.log
    if children := is_working and member.process.children():
        return choices.choice(children)
    raise NoTarget


@fault(4)
def kill_process(system, choices):
    with one_of(system, choices, "beat", "worker", "producer") as member:
        member.process.kill()
        system.start(member)


@fault(2)
def terminate_process(system, choices):
    with one_of(system, choices, "beat", "worker") as member:
        member.process.terminate()
        system.start(member)


@fault(2)
def end_a_busy_wide_worker(system, choices):
    member = system.those("worker")[-1]
    with taking(member.in_fault):
        system.require_alive(member)
        with suppress(LimitExceeded, StoreUnavailable):
            jobs = [JobRef("Awaiting")] * 90 + [JobRef("Resuming", {"count": 28})] * 10
            system.app.enqueue_many(jobs, on_quota="hold")
        time.sleep(choices.uniform(0, 0.6))
        choices.choice([member.process.terminate, member.process.kill])()
        system.start(member)


@fault(1)
def restart_with_a_wrong_clock(system, choices):
    with one_of(system, choices, "beat", "worker", "producer") as member:
        member.process.kill()
        system.start(member, clock_skew=choices.choice([-90_000, -3600, 45, 3600, 90_000]))


@fault(2)
def freeze_beat(system, choices):
    with one_of(system, choices, "beat") as member:
        freeze(psutil.Process(member.process.pid), around_a_lease(choices))


@fault(2)
def freeze_worker(system, choices):
    with one_of(system, choices, "worker") as member:
        member.process.signal_all(signal.SIGSTOP)
        time.sleep(around_a_lease(choices))
        member.process.signal_all(signal.SIGCONT)


@fault(2)
def kill_pool_child(system, choices):
    with one_of(system, choices, "worker") as member, suppress(psutil.NoSuchProcess):
        a_child_of(member, choices).kill()


@fault(1)
def freeze_pool_child(system, choices):
    with one_of(system, choices, "worker") as member:
        freeze(a_child_of(member, choices), around_a_lease(choices))


@fault(1)
def kill_redis(system, choices):
    with taking(system.redis_in_fault):
        system.server.process.kill()
        system.server.process.wait()
        time.sleep(choices.uniform(0, 1.5) * LEASE_SECONDS)
        system.server.start()


@fault(1)
def freeze_redis(system, choices):
    with taking(system.redis_in_fault):
        freeze(psutil.Process(system.server.process.pid), choices.uniform(0.2, 1.5) * LEASE_SECONDS)


@fault(2)
def cut_connections(system, choices):
    choices.choice(system.members).proxy.cut()


@fault(2)
def cut_off(system, choices):
    with one_of(system, choices, "beat", "worker", "producer") as member:
        member.proxy.is_blocked = True
        member.proxy.cut()
        time.sleep(around_a_lease(choices))
        member.proxy.is_blocked = False


@fault(3)
def lose_replies(system, choices):
    """To a fire, a claim, a chunk's write, a checkpoint, a commit or a submit, once it ran."""
    markers = {
        "beat": [b'"fires"'],
        "worker": [b'"serial":0', b'"first"', b'"outcome"', b'"checkpoint"'],
        "producer": [b'"calls"'],
    }
    for member in system.members:
        member.proxy.lose_reply_to(choices.choice(markers[member.role]))


def intercept_messages(system, copies):
    lists = [f"apexq:crm:wake:{queue}" for queue in ("batch", "queueable", "schedulable")]
    with taking(system.redis_in_fault), system.cluster.raw as raw:
        for _ in range(3):
            if popped := raw.brpop(lists, timeout=0.5):
                for _ in range(copies):
                    raw.rpush(*popped)


@fault(2)
def lose_messages(system, choices):
    intercept_messages(system, copies=0)


@fault(2)
def double_messages(system, choices):
    intercept_messages(system, copies=2)


@fault(1)
def flush_scripts(system, choices):
    with taking(system.redis_in_fault), system.cluster.raw as raw:
        raw.function_flush()


@fault(1)
def rebuild_the_indexes(system, choices):
    with taking(system.quota_in_fault), taking(system.redis_in_fault):
        upgrading.repair(system.app)


@fault(1)
def run_out_of_quota(system, choices):
    """Lower the limit to just above what is used, and watch that nothing gets past it."""
    with taking(system.quota_in_fault), suppress(StoreUnavailable, redis.RedisError):
        limit, ceiling = system.app.usage().daily_executions.used + 150, 0
        system.set_quota(limit)
        try:
            for _ in range(60):
                quota = system.app.usage().daily_executions
                if quota.limit == limit:
                    ceiling = ceiling or max(limit, quota.used)  # it may have come in too late
                    if quota.used > ceiling:
                        system.problems.append(
                            f"{quota.used} executions, past the limit of {limit}"
                        )
                time.sleep(0.1)
        finally:
            system.set_quota(10**9)


@fault(1)
def crowd_out_the_schedules(system, choices):
    """Leave the schedules only what is kept for them, and offer more work than the whole limit."""
    app = system.app
    with taking(system.quota_in_fault), suppress(StoreUnavailable, redis.RedisError, TimeoutError):
        totals = Stored(system.server.url).record("counters")
        used = totals.get("charged", 0)
        limit = used + 800
        for_runs = totals.get("charged_to_runs", 0) + 500
        system.set_quota(limit, kept=math.ceil(100 * for_runs / limit))
        try:
            wait_for(lambda: app.usage().daily_executions.limit == limit, 10)
            if app.usage().daily_executions.used > limit - 200:
                raise NoTarget  # the limit came in late, when other work had already used it up
            since = app.now()
            app.enqueue_many([JobRef("Tiny")] * 800, on_quota="hold", tenant="crowd")
            for _ in range(30):
                for job in app.jobs.list(status="Holding", name="Tick", since=since):
                    if job.held_for == "quota":
                        system.starved.add(f"{job.id} was held for quota")
                time.sleep(0.1)
        finally:
            system.set_quota(10**9)


@fault(1)
def run_out_of_memory(system, choices):
    """Lower maxmemory until Redis is nearly full, or more than full."""
    with taking(system.quota_in_fault), taking(system.redis_in_fault), suppress(redis.RedisError):
        raw, share = system.cluster.raw, choices.choice([0.78, 0.85, 0.97, 1.5])
        # Early in a run Redis is almost empty. Without ballast the limit would then be so low that
        # no records could ever fit, and a batch would rightly fail instead of waiting.
        raw.setrange("ballast", 6 * 2**20, "x")
        raw.config_set("maxmemory", int(raw.info("memory")["used_memory"] / share))
        time.sleep(choices.uniform(2, 5))
        raw.config_set("maxmemory", "256mb")
        raw.delete("ballast")


@fault(1)
def flood_the_memory(system, choices):
    """Start a batch whose records alone are more than maxmemory, and watch how full Redis gets."""
    app, raw = system.app, system.cluster.raw

    def used():
        info = raw.info("memory")
        return info["used_memory"] - info["mem_not_counted_for_evict"]

    with taking(system.quota_in_fault), taking(system.redis_in_fault), suppress(StoreUnavailable):
        limit = used() + 16 * 2**20
        raw.config_set("maxmemory", limit)
        try:
            flood = JobRef("Sum", {"count": 20 * 2**20 // 10_000, "padding": 10_000})
            job_id, most, deadline = app.execute_batch(flood, concurrency=5), 0, time.time() + 10
            while time.time() < deadline and not (job := app.jobs.get(job_id)).total_job_items:
                most = max(most, used())
                if job.held_for == "memory" or job.ended:
                    break
                time.sleep(0.01)
            if (most := max(most, used())) > limit:
                system.overfilled.append(f"{most:,} of {limit:,} bytes")
        except LimitExceeded:
            raise NoTarget from None
        finally:
            raw.config_set("maxmemory", "256mb")


@fault(1)
def hog_the_slots(system, choices):
    """One tenant submits many batches at once. The checker counts how many overtake a run's."""
    with taking(system.quota_in_fault), suppress(StoreUnavailable, LimitExceeded):
        for _ in range(40):
            system.app.execute_batch(JobRef("Sum", {"count": 100}), tenant="hog")


@fault(1)
def pause_batches_that_have_slots(system, choices):
    """No run's batch may then wait for a slot that one of those keeps without running."""
    app, stored = system.app, Stored(system.server.url)
    with taking(system.quota_in_fault), taking(system.redis_in_fault):
        app.pause(job="Pausable")
        try:
            for number in range(8):
                app.execute_batch(JobRef("Pausable", {"count": 10}), tenant=f"idle{number}")
            for _ in range(30):
                with stored.binary.pipeline() as at_one_moment:
                    at_one_moment.smembers(ROOT + "slot-holders").hkeys(ROOT + "holding")
                    slots, holding = at_one_moment.execute()
                holders = [stored.record(f"job:{each.decode()}")["name"] for each in slots]
                if b"runs" in holding and holders == ["Pausable"] * 5:
                    system.starved.add("paused batches kept every slot")
                time.sleep(0.1)
        finally:
            app.resume(job="Pausable")


@fault(1)
def change_the_plans(system, choices):
    """One tenant gets a weight, and another is stopped for a while by a pause or its quota."""
    app = system.app
    with taking(system.quota_in_fault), taking(system.redis_in_fault):
        app.tenants.set("a", weight=choices.choice([1, 3, 50]))
        try:
            if choices.random() < 0.5:
                app.pause(tenant="b")
            else:
                app.tenants.set("b", daily_executions=app.tenants.get("b").used + 30)
            time.sleep(choices.uniform(1, 4))
        finally:
            app.tenants.reset("b")
            app.resume(tenant="b")
