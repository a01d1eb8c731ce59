"""What must not leak from real processes, and what users' text must not forge."""

import base64
import json
import re
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from apexq import App, JobRef
from apexq_console.main import main
from tests.support import secretive_jobs
from tests.support.browser import chromium_page
from tests.support.http import Client
from tests.support.waiting import wait_for

HIDDEN, SHOWN, HEADER = "hush7", "plain7", "header7"

OBSERVED = """
import sentry_sdk
from celery import signals
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic_core import to_json
from sentry_sdk.integrations.tornado import TornadoIntegration
from tests.support.secretive_jobs import build

app = build()

def write(name, data):
    with open(name, "ab") as file:
        file.write(data + b"\\n")

class ToFile(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            write("sentry", item.get_bytes())

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=ToFile, traces_sample_rate=1,
                auto_enabling_integrations=False, integrations=[TornadoIntegration()])
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=open("spans", "a"))))
trace.set_tracer_provider(provider)

def listen(**facts):
    write("signals", to_json(facts, fallback=lambda value: f"{value} {value!r}"))

for name in ("prerun", "postrun", "success", "retry", "failure"):
    getattr(signals, f"task_{name}").connect(listen)
"""
DECLARED = f"""
[schedules.declared]
job = "Charge"
cron = "@yearly"
args = {{ note = "{SHOWN}", token = "{HIDDEN}-declared" }}
"""


def submit(app):
    card = {"holder": SHOWN, "number": f"{HIDDEN}-card"}
    charge = {"note": SHOWN, "cards": [card], "token": f"{HIDDEN}-token"}
    app.schedule("called", "@yearly", JobRef("Charge", charge))
    app.triggers.run_now("called")
    app.enqueue(JobRef("log_in", {"note": SHOWN, "password": f"{HIDDEN}\n'pass"}))
    app.enqueue(JobRef("look_up", {"note": SHOWN, "card": card}))
    app.enqueue(JobRef("Unknown", {"token": f"{HIDDEN}-unknown"}), delay="1h")
    app.celery.send_task("Charge", [SHOWN, [], f"{HIDDEN}-bad"], queue="crm.queueable")
    return app.execute_batch(JobRef("Bill", {"cards": [card]}))


def all_pages(client):
    """Those that links lead to, but for the endless combinations of a search's filters."""
    pages, paths = {}, ["/apexq", "/api/tasks", "/api/workers?refresh=1"]
    for path in paths:
        if path not in pages:
            status, pages[path] = client.fetch(path)
            assert status == 200, path
            links = re.findall(r'href="(/(?:apexq|tasks|workers|broker).*?)["#]', pages[path])
            wanted = (each for each in links if "?" not in each or "/records/" in each)
            paths += [each.replace("&amp;", "&") for each in wanted]
    assert any("/records/" in path for path in pages)
    return "\n".join(pages.values())


def pages_in_chromium(base, app, batch_id):
    """Those that show fields, as they are once their scripts have run."""
    charge, texts = next(app.jobs.list(name="Charge")).id, []
    with chromium_page(http_credentials={"username": "ops", "password": "pw"}) as page:
        for path in (f"job/{charge}", f"job/{batch_id}", "trigger/called"):
            page.goto(f"{base}/apexq/{path}")
            expect(page.locator("body")).to_contain_text(SHOWN)
            texts.append(page.content())
        page.goto(f"{base}/tasks")
        expect(page.get_by_role("link", name="Charge").first).to_be_visible()
        return "\n".join([*texts, page.content()])


def all_output(app, ids, batch_id, monkeypatch):
    monkeypatch.setitem(sys.modules, "user_jobs", SimpleNamespace(app=app))
    lines = ["jobs", "triggers", "show called", "show declared", f"show {batch_id} --chunk 1"]
    lines += [f"{verb} {job_id}" for verb in ("show", "logs") for job_id in ids]
    lines += [f"{line} --json" for line in lines]
    results = [CliRunner().invoke(main, ["-A", "user_jobs", *line.split()]) for line in lines]
    assert [each.output for each in results if each.exit_code] == []
    return "\n".join(each.output for each in results)


@pytest.mark.slow
@pytest.mark.needs("chromium")
@pytest.mark.parametrize("pool", ["--concurrency=1", "--threads=4"])
def test_a_hidden_value_shows_nowhere(cluster, monkeypatch, pool):
    monkeypatch.setenv("DEFAULT_TOKEN", f"{HIDDEN}-default")
    cluster.environment["DEFAULT_TOKEN"] = f"{HIDDEN}-default"
    (cluster.directory / "observed.py").write_text(OBSERVED)
    (cluster.directory / "apexq.toml").write_text(DECLARED)
    cluster.module = "observed"
    app = secretive_jobs.build(
        redis_url=cluster.url, on_submit=[lambda _, headers: headers.update(user=HEADER)]
    )
    listener, events = cluster.raw.pubsub(ignore_subscribe_messages=True), []
    listener.psubscribe("*task.*")
    cluster.apexq("beat")
    client = Client(cluster.dashboard(FLOWER_BASIC_AUTH="ops:pw"), b"ops:pw")
    cluster.worker("--task-events", "--loglevel=debug", pool, concurrency=None)
    batch_id = submit(app)
    form = {"name": "typed", "job": "Charge", "mode": "cron", "cron": "@yearly", **client.xsrf()}
    form |= {"field.note": SHOWN, "field.token": f"{HIDDEN}-typed"}
    assert client.fetch("/apexq/schedule", form)[0] == 200

    def has_ended():
        while message := listener.get_message():
            events.append(base64.b64decode(json.loads(message["data"])["body"]).decode())
        # There are four errors, each with its handler, and the job Unknown never runs.
        ended = [job for job in app.jobs.list() if job.ended]
        sent = len(re.findall("task-(?:succeeded|failed)", "".join(events)))
        return len(ended) == 10 and sent == 11 and len(list(app.triggers.list())) == 3

    wait_for(has_ended)
    ids, inspect = (
        [job.id for job in app.jobs.list()],
        app.celery.control.inspect(None, 30, limit=1),
    )
    pages, metrics = all_pages(client), client.fetch("/metrics")[1]
    pages += pages_in_chromium(client.base, app, batch_id)
    cluster.processes[1].terminate()  # so that the dashboard sends all that it has for Sentry
    seen = {name: (cluster.directory / name).read_text() for name in ("sentry", "spans", "signals")}
    seen |= {
        "pages": pages,
        "output": all_output(app, ids, batch_id, monkeypatch),
        "events": "\n".join(events),
        "logs": "\n".join(process.log for process in cluster.processes),
    }
    assert [name for name, text in seen.items() if SHOWN not in text] == []
    seen |= {
        "metrics": metrics,
        "inspect": repr([inspect.active(), inspect.query_task(*ids), inspect.stats()]),
        "without the code": all_output(
            App("crm", redis_url=cluster.url), ids, batch_id, monkeypatch
        ),
    }
    assert all("Charge" in seen[name] for name in ("metrics", "inspect", "without the code"))
    leaks = {name: re.findall(f".{{0,80}}{HIDDEN}.{{0,20}}", text) for name, text in seen.items()}
    assert {name: found[:3] for name, found in leaks.items() if found} == {}

    errors = [json.loads(line) for line in seen["sentry"].splitlines() if '"exception"' in line]
    raised = [each for event in errors for each in event["exception"]["values"]]
    frames = [frame for each in raised for frame in each.get("stacktrace", {}).get("frames", ())]
    has_variables = {frame["module"].partition(".")[0]: "vars" in frame for frame in frames}
    assert (has_variables["tests"], has_variables["apexq_workers"]) == (True, False)
    assert HEADER not in seen["sentry"]
    assert {"ConnectionError", "ValidationError", "KeyError"} <= {each["type"] for each in raised}

    assert app.triggers.get("called").args["token"] == f"{HIDDEN}-token"
    assert app.jobs.get(batch_id).args["cards"][0]["number"] == f"{HIDDEN}-card"
    assert app.jobs.errors(batch_id)[0].records[0]["number"] == f"{HIDDEN}-card"


FORGER = """
from celery.utils.log import get_task_logger
from apexq import current
from tests.support.sample_app import app

@app.future
def parse(text: str):
    current().log.info("got %s", text)
    get_task_logger("parser").warning("got %s", text)
    print(text)
    raise ValueError(text)
"""


def test_users_text_forges_no_line_of_the_workers_log(cluster):
    (cluster.directory / "forger.py").write_text(FORGER)
    cluster.module = "forger"
    cluster.app.enqueue(JobRef("parse", {"text": "\x1b[2J\rone\u2028two\n[forged] é"}))
    worker = cluster.worker(concurrency=1)
    wait_for(lambda: "\n    ValueError: " in worker.log)
    assert worker.log.count("\\x1b[2J\\rone\\u2028two\n    [forged] é") == 4
    assert "\x1b" not in worker.log
    assert not any(line.startswith("[forged]") for line in worker.log.splitlines())
    assert '\n    Traceback (most recent call last):\n      File "' in worker.log
