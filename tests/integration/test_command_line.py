import json
import shlex
import sys
from decimal import Decimal
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from pydantic import StrictInt

from apexq import App, Batchable, FixedRate, JobRef, Queueable, Throttle, WaitFor
from apexq_console.main import main

HOSTILE = "[red]\x1b[2Jgone"


@pytest.fixture
def seen():
    return []


@pytest.fixture
def apexq(app, harness, monkeypatch, seen):
    @app.job
    class Pay(Queueable):
        account: str = ""
        amount: Decimal = Decimal(0)
        lines: list[int] = []
        anything: object = None
        copies: StrictInt = 1

        def execute(self, ctx):
            ctx.log.info("paying %s", self.account)
            seen.append(self)

    @app.job
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(4)

        def execute(self, ctx, scope):
            if 3 in scope and not seen:
                raise ValueError(HOSTILE)

    monkeypatch.setitem(sys.modules, "user_jobs", SimpleNamespace(app=app))

    def run(line, status=0):
        result = CliRunner().invoke(
            main, ["-A", "user_jobs", *shlex.split(line)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.output.strip()

    return run


def test_fields_are_read_by_their_types(apexq, harness, seen):
    apexq("enqueue Pay account=007 amount=1.10 'lines=[1, 2]' anything=3 copies=2")
    harness.drain()
    assert [(job.account, str(job.amount), job.lines, job.anything) for job in seen] == [
        ("007", "1.10", [1, 2], 3)
    ]


def test_did_last_nights_job_work_and_how_do_i_rerun_it(apexq, harness, seen):
    apexq("schedule Nightly Items --cron '0 0 2 * * ?' --zone Asia/Tokyo")
    harness.advance("1d")
    assert "Not OK" in apexq("triggers")
    [run] = apexq("runs Nightly --json")
    assert (run["ok"], run["scheduled_for"]) == (False, "2027-03-02T02:00:00+09:00")
    assert "Completed with 1 error" in apexq("jobs --not-ok --trigger Nightly")
    assert apexq("jobs --ok --json") == []

    shown = apexq(f"show {run['job_id']}")
    assert "Error in chunk 1: ValueError: [red]\\x1b[2Jgone" in shown
    assert "Record 3: 2" in shown
    assert "\x1b" not in shown + apexq(f"watch {run['job_id']}", status=1)

    seen.append("mended")
    apexq(f"retry {run['job_id']}")
    harness.drain()
    assert apexq(f"watch {run['job_id']} --json")["ok"]
    assert "OK" in apexq("runs Nightly")


def test_a_tenants_plan_is_set_shown_and_reset(apexq, app):
    @app.future(throttle=Throttle("api", rate="1/s", per_tenant=True))
    def call(): ...

    assert "api: rate 9/s" in apexq("tenant acme --weight 3 --daily-executions 50 --rate api 9/s")
    assert "No throttle is named 'apy'" in apexq("tenant acme --weight 5 --rate apy 9/s", 1)
    apexq("pause --tenant acme")
    assert "tenant 'acme' is paused" in apexq(f"show {apexq('enqueue Pay --tenant acme')}")
    [acme] = apexq("tenants --json")
    assert (acme["weight"], acme["daily_executions"], acme["waiting"]) == (3, 50, 1)
    assert apexq("tenant acme --reset --json")["throttles"] == {}


def test_a_signal_is_sent_and_a_debounced_job_is_run_now(apexq, app, harness, seen):
    waiting = app.enqueue(WaitFor("go"))
    apexq("signal go '{\"ok\": true}'")
    assert "first value stands" in apexq("signal go 2", 1)
    assert app.jobs.get(waiting).result == {"ok": True}

    debounced = "--unique-key 7 --delay 1h --on-duplicate replace"
    [job_id] = {apexq(f"enqueue Pay account={each} {debounced}") for each in "ab"}
    apexq(f"run-now {job_id}")
    harness.drain()
    assert [job.account for job in seen] == ["b"]


@pytest.mark.harness(limits={"active_batches": 1})
def test_why_is_this_one_waiting(apexq):
    first, second, third = (apexq("batch Items --scope 2") for _ in range(3))
    assert "No worker is running for the queue 'batch'" in apexq(f"show {first}")
    assert "flex queue" in apexq(f"show {second} --json")["waiting"]
    assert "due in 5m. No beat is running" in apexq(f"show {apexq('enqueue Pay --delay 5m')}")
    apexq("pause --queue batch")
    assert "'batch' is paused" in apexq(f"show {first}")

    assert [job["id"] for job in apexq(f"flex --front {third} --json")] == [third, second]
    assert apexq(f"abort {third}") == "Items is Aborted"
    assert apexq("limits --json")["daily_executions"]["by_job"] == {}  # none has started
    assert "paused" in apexq("limits")
    assert apexq("resume --all") == "Resumed all queues"


def test_a_trigger_can_be_paused_moved_run_and_deleted(apexq, harness, seen):
    apexq("schedule Poll Pay account=a --fixed-rate 1h --start-at 2027-03-01T05:00Z")
    assert apexq("pause Poll") == "Poll is PAUSED"
    assert "next fires at 2027-03-01 05:00:00 UTC" in apexq("resume Poll")
    assert "06:00:00" in apexq("reschedule Poll --cron '0 0 6 * * *' --dialect spring")
    assert apexq("show Poll --json")["description"] == "At 06:00, every day"
    apexq("run-now Poll --for 2027-02-27T06:00Z")
    harness.advance("1s")
    assert apexq("abort Poll") == "Poll is DELETED"
    assert (apexq("triggers"), len(apexq("triggers --all --json"))) == ("No triggers.", 1)
    assert (len(seen), apexq("purge --older-than 0s")) == (1, "Purged 1 job")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("enqueue Pya", "Did you mean 'Pay'?"),
        ("enqueue Pay acount=1", "Did you mean 'account'?"),
        ("enqueue Pay account", "expected FIELD=VALUE"),
        ("enqueue Pay lines=[1,", "lines: Input should be a valid list"),
        ("enqueue Pay --delay 5", "bare number"),
        ("batch Pay", "not a Batchable"),
        ("schedule A Pay", "exactly one of"),
        ("schedule A Pay --at 2030-01-01T00:00", "with its offset"),
        ("schedule A Pay --cron '0 2 * * *'", "Did you mean '0 0 2 * * ?'?"),
        ("show job_nope", "No job has that id"),
        ("runs Nope", "No trigger has"),
        ("pause", "exactly one of"),
        ("worker --queues bacth", "Did you mean 'batch'?"),
        ("dashboard --address 0.0.0.0", "FLOWER_BASIC_AUTH"),
        ("dashboard --adress=x", "Did you mean '--address'?"),
    ],
)
def test_a_mistake_gets_one_message_and_a_failing_status(apexq, line, message):
    result = CliRunner().invoke(
        main, ["-A", "user_jobs", *shlex.split(line)], catch_exceptions=False
    )
    assert result.exit_code in (1, 2)
    assert message in result.output


@pytest.mark.parametrize(
    ("target", "message"),
    [("nowhere", "no module 'nowhere'"), ("json", "has no App"), ("../x.py", "expected a module")],
)
def test_an_app_that_cannot_be_found_is_named(target, message):
    assert message in CliRunner().invoke(main, ["jobs", "-A", target]).output


def test_cron_explains_and_needs_no_app():
    result = CliRunner().invoke(
        main, ["cron", "0 0 9 ? * 7#2 2090", "--zone", "Asia/Tokyo", "-n", "2"]
    )
    assert [line.strip() for line in result.output.splitlines()] == [
        "At 09:00, on the second Saturday of the month, in 2090 (Asia/Tokyo)",
        "Sat 2090-01-14 09:00:00 JST",
        "Sat 2090-02-11 09:00:00 JST",
    ]


@pytest.mark.harness(limits={"daily_executions": 100})
def test_doctor_finds_what_is_missing_what_no_longer_fits_and_what_costs_too_much(
    apexq, app, harness, seen
):
    seen.append("mended")
    older = App("crm")
    older.store = app.store
    older.schedule("Renamed", "@yearly", JobRef("Gone"))
    older.schedule("Changed", "@yearly", JobRef("Pay", {"removed": 1}))
    older.schedule("Costly", FixedRate("30m"), JobRef("Items"))
    harness.advance("1m")
    harness._now += 60_000

    failed = {
        each["check"]: each["message"]
        for each in apexq("doctor --json", 1)
        if each["level"] == "failed"
    }
    assert failed.keys() == {
        "beat",
        "queue batch",
        "queue queueable",
        "quota",
        "triggers",
        "trigger Renamed",
        "trigger Changed",
    }
    assert "about 144 of 100" in failed["quota"]
    assert "appendfsync is no" in apexq("doctor", 1)


def test_priorities_tenants_throttles_and_a_paused_job(apexq, app, harness):
    @app.future(throttle=Throttle("api", rate="1/m"))
    def call(): ...

    apexq("pause --job Pay")
    paused = apexq("enqueue Pay --priority -5 --tenant acme --queue slow").strip()
    waiting = app.enqueue_many([call.job()] * 2, tenant="big")[-1]
    harness.drain()
    job = app.jobs.get(paused)
    assert (job.priority, job.tenant, job.queue) == (-5, "acme", "slow")
    assert "The job Pay is paused." in apexq(f"show {paused}")
    assert "the throttle 'api', which opens in 1m" in apexq(f"show {waiting}")
    assert all(each in apexq("limits") for each in ("1 of 1 in 1m", "Paused job", "acme"))
    assert apexq("limits --json")["throttles"]["api"]["started"]["used"] == 1
    apexq("resume --job Pay")
    harness.drain()
    assert app.jobs.get(paused).ok
    assert "from -100 to 100" in apexq("enqueue Pay --priority 500", status=1)


def test_backfill_shows_the_times_and_asks_first(app, apexq):
    apexq("schedule Nightly Pay --cron '0 0 2 * * ?' --zone Asia/Tokyo")
    line = "backfill Nightly --since 2027-02-27 --until 2027-03-01"
    asked = apexq(line, status=1)
    assert ("Sat 2027-02-27 02:00:00 JST" in asked, "Start 3 runs?" in asked) == (True, True)
    assert not list(app.jobs.list())
    assert apexq(f"{line} --yes").count("job_") == 3
    assert "Nothing to run" in apexq(line)
    assert "expected 2030-01-31" in apexq("backfill Nightly --since monday", status=1)


def test_show_has_a_jobs_chain_and_when_it_expires(app, apexq):
    pay = JobRef("Pay")
    shown = apexq(f"show {app.chain([pay] * 3, pay, expires='1h')[1]}")
    assert all(each in shown for each in ("3 jobs: Pay", "3 under way", "2027-03-01 01:00:00"))


def test_retry_and_abort_take_filters_show_the_count_and_ask(app, harness, apexq):
    for _ in range(3):
        apexq("batch Items --scope 2 --tag night --tenant acme")
    harness.drain()
    assert "retry --name Items --error-type ValueError" in apexq("failures")
    assert "Retry 3 jobs?" in apexq("retry --tag night --since 2h", status=1)
    assert "Retried 3 jobs." in apexq("retry --error-type ValueError --yes")
    assert "Aborted 3 jobs." in apexq("abort --tenant acme -y")
    assert "Nothing to abort" in apexq("abort --tenant acme")
    assert "of which 3 had been aborted" in apexq("retry --not-ok", status=1)
    assert "at least one filter" in apexq("abort", status=2) + apexq(
        "retry job_1 --tag a", status=2
    )


def test_logs_and_a_failed_chunks_records_are_printed_whole_and_as_text(app, harness, apexq):
    batch = apexq("batch Items").strip()
    harness.drain()
    assert "See all 4 records with --chunk 1" in apexq(f"show {batch}")
    assert "Record 4: 3" in apexq(f"show {batch} --chunk 1")
    job_id = app.enqueue(JobRef("Pay", {"account": HOSTILE}))
    harness.drain()
    assert apexq(f"logs {job_id} --follow").endswith("INFO paying [red]\\x1b[2Jgone")


def test_a_trigger_that_ended_in_a_failure_is_listed_and_fails_the_doctor(app, harness, apexq):
    apexq("schedule Once Items --at 2027-03-01T01:00Z")
    apexq("reschedule Once --overlap skip")
    harness.advance("2h")
    assert "Its last run failed, and it will not fire again." in apexq("triggers")
    findings = apexq("doctor --json", status=1)
    assert [each["level"] for each in findings if each["check"] == "trigger Once"] == ["failed"]


def test_doctor_repairs_lost_indexes(app, harness, apexq, seen, stored):
    apexq("enqueue Pay account=7")
    stored.raw.delete(*stored.keys("l[ai]ne*"), *stored.keys("by-status:*"))
    harness.drain()
    assert (seen, app.jobs.count()) == ([], 0)
    findings = apexq("doctor --repair --json", status=1)  # since no beat runs
    assert "rebuilt from the records" in str(findings[0])
    harness.drain()
    assert ([job.account for job in seen], app.jobs.count()) == (["7"], 1)


def test_a_deadline_can_be_set_and_lifted_and_the_audit_says_by_whom(apexq):
    apexq("schedule Nightly Pay --cron @daily --finish-within 4h")
    assert "4h" in apexq("show Nightly")
    apexq("reschedule Nightly --finish-within none")
    [entry] = apexq("audit Nightly --json")
    assert entry["detail"] == "finish_within: 4h → none"
    assert entry["source"].startswith("the command on ")
    assert "Reschedule the trigger" in apexq("audit")


def test_a_backfill_says_why_it_runs_nothing(apexq):
    apexq("schedule Nightly Pay --cron @daily --start-at 2027-04-01T00:00Z")
    assert "starts only at 2027-04-01" in apexq("backfill Nightly --since 2027-02-01")
    assert "--since is 2027-05-01, which is in" in apexq("backfill Nightly --since 2027-05-01", 1)
    assert "Swap them" in apexq("backfill Nightly --since 2027-02-03 --until 2027-02-01", 1)


def test_logs_points_to_the_finalizers_own(app, apexq, harness):
    @app.job
    class Tidy(Queueable):
        def execute(self, ctx):
            pass

        def finalize(self, ctx, error):
            ctx.log.info("tidied")

    job_id = app.enqueue(Tidy())
    harness.drain()
    assert apexq(apexq(f"logs {job_id}").partition(": apexq ")[2]).endswith("INFO tidied")
    assert "which only apexq submits" in apexq("enqueue Tidy.finalize", 1)
