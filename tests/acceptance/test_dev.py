import os
import re
import signal
import sys
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from apexq import App, JobRef
from apexq.store.local_server import free_port, is_listening
from tests.support.browser import chromium_page
from tests.support.cluster import ROOT, Cluster
from tests.support.http import Client
from tests.support.waiting import wait_for

JOBS = """
import os, sys, time
from apexq import App

app = App("crm")

@app.future
def version(gate: str = "", field_{0}: int = 0):
    while gate and not os.path.exists(gate):
        time.sleep(0.02)
    return {0}
"""


@pytest.fixture
def project(tmp_path):
    """A user's folder, in which nothing runs yet, not even Redis."""
    with Cluster(f"redis://127.0.0.1:{free_port()}/0", tmp_path, "mine") as cluster:
        cluster.environment["PYTHONPATH"] = str(tmp_path)
        cluster.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        cluster.producer = App("crm", redis_url=cluster.url)
        yield cluster


def dashboard_of(dev, starts=1):
    def addresses():
        return re.findall(r"Dashboard: (\S+)/apexq\n", dev.log)

    wait_for(lambda: len(addresses()) >= starts)
    return Client(addresses()[-1])


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_dev_starts_a_redis_keeps_its_data_and_leaves_nothing_running(tmp_path):
    port = free_port()
    with Cluster(f"redis://127.0.0.1:{port}/0", tmp_path) as cluster:
        producer, ids = App("crm", redis_url=cluster.url), []
        for threads in ([], ["--threads", "queueable=20"]):
            dev = cluster.apexq("dev", "-c", "1", "--port", "0", *threads)
            try:
                wait_for(lambda dev=dev: " ready." in dev.log and "Dashboard: http" in dev.log)
                ids.append(producer.enqueue(JobRef("Note"), delay="100ms"))
                if threads:
                    wait_for(lambda: len(producer.health().workers) == 2)
                    [own] = (
                        each for each in producer.health().workers if "queueable" in each.queues
                    )
                    assert (list(own.queues), own.concurrency) == (["queueable"], 20)
                assert all(producer.jobs.wait(job_id, timeout=30).ok for job_id in ids)
            finally:
                started = psutil.Process(dev.pid).children(recursive=True)
                dev.popen.send_signal(signal.SIGINT)
                assert dev.wait() == 0
            assert not psutil.wait_procs(started, timeout=10)[1]
            assert not is_listening("127.0.0.1", port)


@pytest.mark.slow
def test_each_save_restarts_it_with_the_new_code_however_broken_the_last_was(project):
    app, source = project.producer, project.directory / "mine.py"

    def save(text):
        """By a rename, as many editors do. Its time never changes, so a .pyc would look fresh."""
        draft = source.with_name("mine.py~")
        draft.write_text(text)
        os.utime(draft, (10**9, 10**9))
        draft.replace(source)

    def result_of(job_id):
        return app.jobs.wait(job_id, timeout=60).result

    save("def broken(:")
    dev = project.apexq("dev", "-c", "1", "--port", "0")
    wait_for(lambda: "The app did not load" in dev.log)
    assert (dev.log.count("SyntaxError"), "importlib" in dev.log) == (1, False)

    save(JOBS.format(1))
    dashboard_of(dev)
    redis_id = project.raw.info()["run_id"]
    long = app.enqueue(JobRef("version", {"gate": "go"}))
    wait_for(lambda: app.jobs.get(long).is_running)

    save(JOBS.format(2))
    assert "field_2" in dashboard_of(dev, starts=2).fetch("/apexq/schedule?job=version")[1]
    assert result_of(app.enqueue(JobRef("version"))) == 2
    wait_for(lambda: "A running step finishes with the old code" in dev.log)
    (project.directory / "go").touch()
    assert (result_of(long), app.jobs.get(long).attempts) == (1, 1)

    save(JOBS.format(3) + "1 / 0")
    wait_for(lambda: "ZeroDivisionError" in dev.log)
    waiting = app.enqueue(JobRef("version"))
    save(JOBS.format(4) + "if 'worker' in sys.argv: os._exit(9)")
    wait_for(lambda: "The worker ended with status 9. Save a file" in dev.log)
    save(JOBS.format(5))
    assert result_of(waiting) == 5

    assert (project.raw.info()["run_id"], dev.log.count("Restarting.")) == (redis_id, 5)
    assert dev.terminate() == 0


@pytest.mark.needs("chromium")
def test_flowers_buttons_work_from_its_own_pages_and_nothing_outlives_a_kill(project):
    (project.directory / "mine.py").write_text(JOBS.format(1))
    dev, app = project.apexq("dev", "-c", "1", "--port", "0"), project.producer
    client = dashboard_of(dev)
    # The dashboard misses the events that come before it has subscribed.
    wait_for(lambda: project.raw.pubsub_numpat() > 1 and app.store.monitors.is_listened_to())
    job_id = app.enqueue(JobRef("version", {"gate": "never"}))
    wait_for(lambda: app.jobs.get(job_id).is_running)

    own = {"Origin": client.base, "Sec-Fetch-Site": "same-origin"}
    refresh, revoke = "/api/workers?refresh=1", f"/api/task/revoke/{job_id}~execute~0.1"
    terminate = {"terminate": "true", **client.xsrf()}
    for headers in (
        {"Host": "elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert client.fetch(refresh, **headers)[0] == 403
        assert client.fetch(revoke, terminate, **headers)[0] == 403
    assert client.fetch(revoke, {"terminate": "true"}, **own)[0] == 403
    assert not app.jobs.get(job_id).ended

    wait_for(lambda: "crm-" in client.fetch(refresh, **own)[1])
    with chromium_page(base_url=client.base) as page:
        page.goto("/workers")
        page.get_by_role("link", name="crm-").click()
        page.get_by_role("button", name="Actions").click()
        page.get_by_role("button", name="Refresh", exact=True).click()
        expect(page.get_by_text("Successfully refreshed")).to_be_visible()

        page.get_by_role("link", name="Tasks").first.click()
        page.get_by_role("link", name=job_id[:12]).click()
        page.get_by_role("button", name="Terminate").click()
        expect(page.get_by_role("button", name="Terminate")).to_be_disabled()
    assert app.jobs.wait(job_id, timeout=30).status == "Aborted"

    started = psutil.Process(dev.pid).children(recursive=True)
    assert any("-server" in each.name() for each in started)
    dev.kill()
    wait_for(lambda: not any(map(is_alive, started)))


def test_a_wrong_command_line_ends_it(project):
    (project.directory / "mine.py").write_text(JOBS.format(1))
    dev = project.apexq("dev", "--threads", "mial=5")
    assert (dev.wait(), "--threads names 'mial'; expected one of" in dev.log) == (1, True)


@pytest.mark.slow
def test_the_demo_checks_its_own_result_and_stays_without_a_terminal(tmp_path):
    with Cluster("redis://127.0.0.1:1", tmp_path) as cluster:
        command = [sys.executable, "-m", "shop.demo", "--stay"]
        demo = cluster.spawn(*command, PYTHONPATH=str(ROOT / "examples"))
        wait_for(lambda: "Look around" in demo.log or not demo.is_running, timeout=200)
        assert ("Killed the worker" in demo.log, "That is exact." in demo.log) == (True, True)
        assert Client(re.search(r"http://[\d.:]+", demo.log)[0]).fetch("/apexq/jobs")[0] == 200
        assert demo.terminate() == 0
