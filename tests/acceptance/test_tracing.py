"""OpenTelemetry's and Sentry's real SDKs. Each changes its whole process, so each has its own."""

import json
import subprocess
import sys

import pytest

JOBS = """
import json
from apexq import App, Batchable
from apexq_testkit import Harness

app = App("crm")

@app.future
async def child(): ...

@app.future(retries=2)
def doomed():
    raise KeyError("acct")

@app.job(scope=1)
class Export(Batchable[int]):
    def start(self, ctx):
        return [1, 2]
    def execute(self, ctx, scope): ...
    def finish(self, ctx):
        child.enqueue()

def serve(request):
    with Harness(app, raise_errors=False) as harness:
        with request:
            app.execute_batch(Export())
            doomed.enqueue()
        harness.advance("1h")
"""
OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
serve(trace.get_tracer("web").start_as_current_span("request"))
spans = exporter.get_finished_spans()
print(json.dumps({
    "spans": [
        [each.name, each.context.trace_id, each.context.span_id,
         each.parent and each.parent.span_id]
        for each in spans
    ],
    "errors": [each.name for each in spans if not each.status.is_ok],
}))
"""
SENTRY = """
import sentry_sdk

items = []

class InMemory(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        items.extend((item.type, json.loads(item.get_bytes())) for item in envelope.items)

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=InMemory, traces_sample_rate=1)
serve(getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)(name="request"))
sentry_sdk.flush()
spans = [each for kind, item in items if kind == "span" for each in item["items"] if each["is_segment"]]
spans += [
    {**item["contexts"]["trace"], "name": item["transaction"]}
    for kind, item in items if kind == "transaction"
]
print(json.dumps({
    "spans": [[each["name"], each["trace_id"], each["span_id"], each.get("parent_span_id")] for each in spans],
    "events": [
        [item["exception"]["values"][-1]["type"], item["contexts"]["trace"]["trace_id"], item["tags"]["apexq.attempt"]]
        for kind, item in items if kind == "event"
    ],
}))
"""  # noqa: E501


@pytest.mark.parametrize("program", [OPENTELEMETRY, SENTRY], ids=["opentelemetry", "sentry"])
def test_one_trace_runs_from_a_request_through_a_batch_to_its_child(program):
    found = json.loads(subprocess.check_output([sys.executable, "-c", JOBS + program]))
    [request] = (each for each in found["spans"] if each[0] == "request")
    spans = [each for each in found["spans"] if each[1] == request[1]]
    names = {span_id: name for name, _, span_id, _ in spans}
    assert sorted((name, names.get(parent)) for name, _, _, parent in spans) == [
        *[("Export", "request")] * 4,
        ("child", "Export"),
        *[("doomed", "request")] * 3,
        ("request", None),
    ]
    if program is SENTRY:
        assert [[*each[:2], int(each[2])] for each in found["events"]] == [
            ["KeyError", request[1], 3]
        ]
    else:
        assert found["errors"] == ["doomed"] * 3


BATCHED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from tests.support.sample_app import app

exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.name + " ")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10**6))
trace.set_tracer_provider(provider)
"""


def test_a_pool_process_exports_its_spans_as_it_is_recycled_or_stopped(cluster):
    (cluster.directory / "batched.py").write_text(BATCHED)
    cluster.module = "batched"
    ids = cluster.app.enqueue_many([cluster.jobs.Note()] * 5)
    worker = cluster.worker("--max-tasks-per-child=3", concurrency=1)
    assert all(cluster.app.jobs.wait(each, 60).ok for each in ids)
    assert worker.terminate() == 0
    assert (cluster.directory / "spans").read_text().split() == ["Note"] * 5
