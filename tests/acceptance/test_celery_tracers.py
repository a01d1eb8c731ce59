"""Tracers that watch Celery, with their real libraries, on real workers."""

import pytest

from apexq import JobRef
from tests.support.adopted import Shop
from tests.support.waiting import wait_for

JOBS = """
import asyncio
from tests.support.shop import app, celery, write

@app.future
async def waits():
    await asyncio.sleep(0.05)

@app.future
def doomed():
    raise KeyError("acct")
"""
OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class ToTheJournal(SpanProcessor):
    def on_end(self, span):
        errors = [each.attributes["exception.type"] for each in span.events]
        assert bool(errors) != span.status.is_ok
        about = {"attributes": dict(span.attributes), "trace": span.context.trace_id}
        write("span", name=span.name.removeprefix("run/"), errors=errors, **about)

provider = TracerProvider()
provider.add_span_processor(ToTheJournal())
trace.set_tracer_provider(provider)
CeleryInstrumentor().instrument()
"""
DATADOG = """
import os
os.environ.update(
    DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
    DD_REMOTE_CONFIGURATION_ENABLED="false",
    DD_CRASHTRACKING_ENABLED="false",
    DD_TRACE_STARTUP_LOGS="false",
    DD_TRACE_AGENT_URL="unix://" + os.path.abspath("no-agent"),
)
import ddtrace
from ddtrace.trace import TraceFilter, tracer

class ToTheJournal(TraceFilter):
    def process_trace(self, spans):  # it returns nothing, so nothing is exported
        for span in spans:
            errors = [span.get_tag("error.type").removeprefix("builtins.")] if span.error else []
            write("span", name=span.resource, errors=errors)

tracer.configure(trace_processors=[ToTheJournal()])
ddtrace.patch(celery=True)
"""
NEW_RELIC = """
import os
os.environ.update(  # in developer mode, it makes no connection
    NEW_RELIC_DEVELOPER_MODE="true", NEW_RELIC_LICENSE_KEY="0" * 40, NEW_RELIC_STARTUP_TIMEOUT="20"
)
from newrelic import agent
from newrelic.core.application import Application

agent.initialize()

def to_the_journal(application, found):
    errors = [each.type.removeprefix("builtins:") for each in found.errors]
    write("span", name=found.base_name, errors=errors)

Application.record_transaction = to_the_journal
"""
TRACERS = {"opentelemetry": OPENTELEMETRY, "datadog": DATADOG, "newrelic": NEW_RELIC}


@pytest.fixture
def shop(server, tmp_path):
    with Shop(server.url, server.url, tmp_path) as opened:
        opened.module = "traced"
        yield opened


@pytest.mark.parametrize("pool", [("-c", "2"), ("--threads", "10")], ids=["processes", "threads"])
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.slow
def test_each_step_has_one_span_with_its_error_and_a_turn_has_none(shop, tracer, pool):
    (shop.directory / "traced.py").write_text(TRACERS[tracer] + JOBS)
    ids = shop.app.enqueue_many([JobRef("waits")] * 5 + [JobRef("doomed")])
    ids.append(shop.app.execute_batch(shop.jobs.Numbers(count=300)))
    worker = shop.worker(*pool, concurrency=None)
    shop.client.send_task("ping")
    assert all(shop.app.jobs.wait(each, 60).ended for each in ids)
    wait_for(lambda: shop.journal("ended") and shop.journal("ping"))
    assert worker.terminate() == 0
    assert sorted((span["name"], span["errors"]) for span in shop.journal("span")) == [
        ("Note", []),
        *[("Numbers", [])] * 4,
        ("doomed", ["KeyError"]),
        ("ping", []),
        *[("waits", [])] * 5,
    ]
    assert "Traceback" not in worker.log.replace("Traceback", "", 1)  # the job's own


def test_the_instrumentations_span_is_in_the_submits_trace_and_follows_the_conventions(shop):
    (shop.directory / "traced.py").write_text(OPENTELEMETRY + JOBS)
    shop.worker()
    job_id = shop.client.send_task("doomed", headers={"traceparent": f"00-{7:032}-{1:016}-01"}).id
    [span] = wait_for(lambda: shop.journal("span"))
    assert span["trace"] == 7
    assert (
        span["attributes"].items()
        >= {
            "apexq.job_id": job_id,
            "messaging.system": "apexq",
            "messaging.operation.name": "process",
            "messaging.destination.name": "crm.queueable",
            "error.type": "KeyError",
        }.items()
    )
