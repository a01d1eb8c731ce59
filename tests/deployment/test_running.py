"""What the chart and the compose file would run in containers, run here."""

import os
import re
import signal
import subprocess
import sys
from base64 import b64decode

import pytest
import yaml

from apexq import App, JobRef
from tests.deployment.containers import Containers
from tests.deployment.rendering import document, pods_of, render
from tests.support.cluster import ROOT
from tests.support.http import Client
from tests.support.waiting import wait_for


def wait_for_the_batch(containers, producer_of):
    app = App("crm", redis_url=containers.environment(producer_of)["APEXQ_REDIS_URL"])
    wait_for(lambda: any(run.ok for run in app.triggers.runs("nightly_cleanup")), timeout=120)
    first = list(app.jobs.list(name="CloseStaleCases"))[-1]
    assert (first.ok, first.counts["closed"] > 40_000) == (True, True)
    return app


def define_pod(containers, name, pod, secrets):
    [container] = pod["containers"]
    environment = {}

    def expand(text):
        return re.sub(r"\$\((\w+)\)", lambda variable: environment[variable[1]], text)

    for variable in container["env"]:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            environment[variable["name"]] = b64decode(
                secrets[source["name"]][source["key"]]
            ).decode()
        else:
            environment[variable["name"]] = expand(variable["value"])
    shared = {volume["name"] for volume in pod.get("volumes", []) if "emptyDir" not in volume}
    mounts = {
        mount["mountPath"]: mount["name"] if mount["name"] in shared else f"{name}-{mount['name']}"
        for mount in container["volumeMounts"]
    }
    containers.define(
        name, list(map(expand, container.get("command") or container["args"])), environment, mounts
    )


@pytest.mark.needs("helm", "redis-server")
@pytest.mark.slow
def test_the_chart_runs_a_scheduled_batch_and_its_probes_tell_the_truth(tmp_path):
    manifests = render(
        {
            "settings": {"lease": "3s", "redis_timeout": "1s"},
            "schedules": {"nightly_cleanup": {"fixed_rate": "1h"}},
            "env": [{"name": "CRM_DB", "value": "/crm/crm.db"}],
            "volumes": [{"name": "crm", "persistentVolumeClaim": {"claimName": "crm"}}],
            "volumeMounts": [{"name": "crm", "mountPath": "/crm"}],
            "worker": {"concurrency": 1},
            "monitoring": {"alerts": True, "serviceMonitor": True},
            "dashboard": {"urlPrefix": "ops", "env": [{"name": "FLOWER_PORT", "value": "tcp://x"}]},
        }
    )
    data = {(each["kind"], each["metadata"]["name"]): each.get("data") for each in manifests}
    secrets = {name: values for (kind, name), values in data.items() if kind == "Secret"}
    pods = {name.removeprefix("crm-apexq-"): pod for name, pod in pods_of(manifests).items()}
    probed = ["beat", "worker-batch", "worker-queueable", "worker-schedulable"]

    with Containers(tmp_path, "crm-apexq-redis") as containers:

        def probe(name, kind):
            return containers.passes(
                name, pods[name]["containers"][0][f"{kind}Probe"]["exec"]["command"]
            )

        for name, pod in pods.items():
            define_pod(containers, name, pod, secrets)
        (tmp_path / "config/apexq.toml").write_text(
            data["ConfigMap", "crm-apexq-config"]["apexq.toml"]
        )
        seed = [sys.executable, "-m", "crm.seed"]
        subprocess.run(seed, cwd=ROOT / "examples", env=containers.environment("beat"), check=True)

        assert not probe("beat", "startup")
        for name in [*probed, "dashboard"]:
            containers.start(name)
        wait_for(lambda: all(probe(name, "startup") for name in probed), timeout=90)
        assert not any(probe(name, "readiness") for name in probed)  # there is no Redis yet
        containers.start("redis")
        wait_for(lambda: all(probe(name, "readiness") for name in ["redis", *probed]))
        wait_for(lambda: "declarations.synced" in containers.running["beat"].log)
        app = wait_for_the_batch(containers, "beat")
        assert app.triggers.get("lead_cleanup").zone == "America/New_York"  # as the image has it
        assert containers.start("doctor").wait() == 0

        base = f"http://127.0.0.1:{containers.ports['5555']}"
        credentials = containers.environment("dashboard")["FLOWER_BASIC_AUTH"].encode()
        health_path = pods["dashboard"]["containers"][0]["livenessProbe"]["httpGet"]["path"]
        assert [Client(base).fetch(path)[0] for path in (health_path, "/ops/apexq")] == [200, 401]
        assert "CloseStaleCases" in Client(base, credentials).fetch("/ops/apexq/jobs")[1]
        rules = document(manifests, "PrometheusRule")
        [endpoint] = document(manifests, "ServiceMonitor")["spec"]["endpoints"]
        source = endpoint["authorization"]["credentials"]
        token = b64decode(secrets[source["name"]][source["key"]]).decode()
        assert Client(base).fetch(endpoint["path"])[0] == 401
        served = {name for name, *_ in Client(base, token=token).metrics()}
        served.add("apexq_trigger_overdue")  # it has a series only while a trigger is overdue
        assert set(re.findall(r"apexq_\w+", str(rules))) <= served

        # One worker freezes, and of another only the pool, so that it takes no work.
        containers.running["worker-batch"].signal_all(signal.SIGSTOP)
        for child in containers.running["worker-queueable"].children():
            child.suspend()
        app.enqueue(JobRef("SaveReport", {"title": "", "total": 0}))
        wait_for(lambda: not any(probe(name, "liveness") for name in probed[1:3]))

        # An outage lasts for as long as it takes a frozen process to fail its probe.
        containers.running["worker-batch"].signal_all(signal.SIGCONT)
        wait_for(lambda: probe("worker-batch", "liveness"))
        containers.running["redis"].kill()
        wait_for(lambda: probe("worker-queueable", "liveness"))
        containers.running["worker-queueable"].signal_all(signal.SIGSTOP)
        healthy = ["beat", "worker-batch", "worker-schedulable"]
        while probe("worker-queueable", "liveness"):
            assert all(probe(name, "liveness") for name in healthy)
        assert not any(probe(name, "readiness") for name in healthy)
        containers.start("redis")
        wait_for(lambda: all(probe(name, "readiness") for name in healthy))


def compose_config(**variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        ["docker-compose", "config"], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.mark.needs("docker-compose", "redis-server")
@pytest.mark.slow
def test_the_compose_file_runs_a_scheduled_batch(tmp_path):
    assert "REDIS_PASSWORD" in compose_config(DASHBOARD_PASSWORD="b").stderr
    config = compose_config(REDIS_PASSWORD="a", DASHBOARD_PASSWORD="b", BATCH_WORKER="--threads=7")
    services = yaml.safe_load(config.stdout)["services"]
    published = {name: str(each["ports"]) for name, each in services.items() if "ports" in each}
    assert (list(published), "127.0.0.1" in published["dashboard"]) == (["dashboard"], True)

    with Containers(tmp_path, "redis") as containers:

        def is_healthy(name):
            return containers.passes(name, services[name]["healthcheck"]["test"][1:])

        for name, service in services.items():
            mounts = {volume.split(":")[1]: volume.split(":")[0] for volume in service["volumes"]}
            mounts |= dict.fromkeys(service.get("tmpfs", []), f"{name}-tmp")
            containers.define(name, service["command"], service["environment"], mounts)
        containers.start("redis")
        assert containers.start("seed").wait() == 0
        for name in services.keys() - {"redis", "seed"}:
            containers.start(name)
        wait_for(lambda: all(map(is_healthy, services.keys() - {"seed"})), timeout=90)
        wait_for(
            lambda: any("declarations.synced" in each.log for each in containers.running.values())
        )
        health = wait_for_the_batch(containers, "beat-1").health()
        assert len(health.beats) == 2
        assert sorted(each.concurrency for each in health.workers) == [1, 2, 7]
