import signal
import sys

import psutil
import pytest

from apexq import App, JobRef
from apexq.store.local_server import free_port, is_listening
from tests.support.cluster import ROOT, Cluster
from tests.support.waiting import wait_for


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
def test_the_demo_checks_its_own_result(tmp_path):
    with Cluster("redis://127.0.0.1:1", tmp_path) as cluster:
        demo = cluster.spawn(sys.executable, "-m", "shop.demo", PYTHONPATH=str(ROOT / "examples"))
        assert demo.wait(200) == 0
        assert ("Killed the worker" in demo.log, "That is exact." in demo.log) == (True, True)
