"""Stages and checkpoints on real workers, which get killed."""

from collections import Counter
from decimal import Decimal

from tests.support.audit import audit
from tests.support.proxy import Proxy
from tests.support.stored import Stored
from tests.support.waiting import wait_for


def test_a_stage_of_5000_with_a_doubled_a_lost_and_a_failed_job_goes_on_once(cluster, server):
    cluster.configure('lease = "3s"')
    app, Square, proxy = cluster.app, cluster.jobs.Square, Proxy(server.port)
    special = {1000: {"fails": True}, 4000: {"gate": "go"}}
    stage = [Square(number=number, **special.get(number, {})) for number in range(5000)]
    ids, last = app.chain(stage, cluster.jobs.Gather())
    cluster.raw.lpush("apexq:crm:wake:queueable", cluster.raw.lindex("apexq:crm:wake:queueable", 0))
    proxy.lose_reply_to(ids[2000].encode())  # so its commit is sent, and its successor given, twice
    cluster.beat()
    worker = cluster.worker(APEXQ_REDIS_URL=proxy.url)
    wait_for(lambda: cluster.journal("began"), timeout=60)
    worker.kill()
    proxy.close()
    (cluster.directory / "go").touch()
    cluster.worker()
    assert ids[1000] in app.jobs.wait(last, timeout=60).extended_status

    (cluster.directory / "mended").touch()
    app.jobs.retry(ids[1000])
    assert app.jobs.wait(last, timeout=30).ok
    [gathered] = cluster.journal("gathered")
    assert gathered["results"] == [repr(Decimal(number**2)) for number in range(5000)]
    assert (proxy.replies_lost, app.jobs.get(ids[4000]).attempts) == (1, 2)
    audit(Stored(server.url))


def test_a_start_that_is_refused_and_killed_fetches_no_page_more_than_twice(cluster):
    cluster.configure('lease = "3s"')

    def requests():
        return Counter(entry["page"] for entry in cluster.journal("request"))

    job_id = cluster.app.execute_batch(cluster.jobs.Pages())
    cluster.beat()
    worker = cluster.worker()
    wait_for(lambda: requests()[18])
    worker.kill()
    (cluster.directory / "go").touch()
    cluster.worker()
    assert cluster.app.jobs.wait(job_id, timeout=60).ok
    assert (len(requests()), max(requests().values()), requests()[18]) == (30, 2, 2)
    seen = [record for entry in cluster.journal("chunk") for record in entry["records"]]
    assert seen == list(range(10, 310))
