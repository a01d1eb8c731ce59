"""The chart, through Helm, on a real API server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deployment.rendering import CHART, REQUIRED
from tests.real_tools import api_server
from tests.support import releases
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

EXTRAS = {
    "serviceAccount": {"create": True, "annotations": {"role": "crm"}},
    "initContainers": [{"name": "migrate", "image": "crm"}],
    "sidecars": [{"name": "proxy", "image": "proxy"}],
    "queues": {"queueable": {"threads": 50, "disruptionBudget": {"maxUnavailable": 1}}},
    "dashboard": {"urlPrefix": "ops", "ingress": {"enabled": True, "host": "jobs.example"}},
    "networkPolicy": {"enabled": True, "dashboardFrom": [{"podSelector": {}}]},
}
SCALED_OBJECTS = {
    "metadata": {"name": "scaledobjects.keda.sh"},
    "spec": {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with api_server.running(tmp_path_factory.mktemp("kubernetes")) as (client, kubeconfig):
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        client.post(definitions, json=SCALED_OBJECTS).raise_for_status()
        yield client, kubeconfig


@pytest.fixture
def space(api):
    return api_server.Namespace(*api)


@pytest.fixture
def old_chart(tmp_path):
    releases.check_out(1, tmp_path, ["charts"])
    return tmp_path / "charts/apexq"


def passwords(space):
    return {
        name: each["data"]
        for name, each in space.all("secrets").items()
        if each["type"] == "Opaque"
    }


def templates(space):
    makers = space.all("deployments") | space.all("statefulsets")
    return {name.rpartition("-")[2]: each["spec"]["template"] for name, each in makers.items()}


def wait_until_each_template_has_a_pod(space):
    def have_pods():
        pods = [pod["metadata"] for pod in space.all("pods").values()]
        wanted = [each["metadata"] for name, each in templates(space).items() if name != "redis"]
        has_redis = any(pod["name"].endswith("redis-0") for pod in pods)
        return has_redis and all(
            any(
                each["labels"].items() <= pod["labels"].items()
                and each["annotations"] == pod.get("annotations")
                for pod in pods
            )
            for each in wanted
        )

    wait_for(have_pods, timeout=300)


def test_the_first_release_is_upgraded_rolled_back_and_uninstalled(space, old_chart):
    space.helm("install", "crm", old_chart, values=REQUIRED)
    wait_until_each_template_has_a_pod(space)
    old_passwords, old_templates = passwords(space), templates(space)

    space.helm("upgrade", "crm", CHART, "--reuse-values")
    space.helm("upgrade", "crm", CHART, values=REQUIRED | EXTRAS | {"podLabels": {"a": "b"}})
    wait_until_each_template_has_a_pod(space)
    assert (passwords(space), len(space.all("poddisruptionbudgets"))) == (old_passwords, 2)

    space.helm("rollback", "crm", "1")
    assert (passwords(space), templates(space)) == (old_passwords, old_templates)
    space.helm("uninstall", "crm")
    wait_for(lambda: not space.all("pods"), timeout=300)
    assert passwords(space) == space.all("services") == {}
    assert list(space.all("persistentvolumeclaims")) == ["data-crm-apexq-redis-0"]


def test_secrets_survive_being_named_as_existing_ones(space, old_chart):
    space.helm("install", "crm", old_chart, values=REQUIRED)
    before = passwords(space)
    named = {part: {"existingSecret": f"crm-apexq-{part}"} for part in ("redis", "dashboard")}
    for _ in range(2):
        space.helm("upgrade", "crm", CHART, values=REQUIRED | named)
    space.helm("uninstall", "crm")
    assert (passwords(space), len(before)) == (before, 2)


def test_a_new_password_restarts_those_who_use_it_and_nothing_else_does(space):
    def restarted_by_an_upgrade():
        before = templates(space)
        space.helm("upgrade", "crm", CHART, values=REQUIRED | {"limits": {"active_batches": 9}})
        return {name for name, template in templates(space).items() if template != before[name]}

    space.helm("install", "crm", CHART, values=REQUIRED)
    assert restarted_by_an_upgrade() == set()
    space.patch("secrets", "crm-apexq-dashboard", {"stringData": {"basic-auth": "ops:new"}})
    assert restarted_by_an_upgrade() == {"dashboard"}
    space.patch("secrets", "crm-apexq-redis", {"stringData": {"password": "new"}})
    assert restarted_by_an_upgrade() == templates(space).keys()


def test_a_new_size_for_the_volume_changes_nothing_until_it_can_be_applied(space):
    space.helm("install", "crm", CHART, values=REQUIRED)
    space.helm("upgrade", "crm", CHART, values=REQUIRED | {"redis": {"storage": "8192Mi"}})
    larger = REQUIRED | {"redis": {"storage": "16Gi"}, "settings": {"timezone": "Asia/Tokyo"}}
    before = templates(space)
    assert "--cascade=orphan" in space.helm("upgrade", "crm", CHART, values=larger, fails=True)
    assert templates(space) == before
    space.orphan("statefulsets", "crm-apexq-redis")
    space.helm("upgrade", "crm", CHART, values=larger)


def test_turning_keda_on_keeps_the_replicas(space):
    space.helm("install", "crm", CHART, values=REQUIRED | {"worker": {"replicas": 4}})
    keda = {"worker": {"keda": {"enabled": True}}, "monitoring": {"prometheusUrl": "http://p"}}
    for replicas in (4, 7):
        space.patch("deployments", "crm-apexq-worker-batch/scale", {"spec": {"replicas": replicas}})
        space.helm("upgrade", "crm", CHART, values=REQUIRED | keda)
        assert space.all("deployments")["crm-apexq-worker-batch"]["spec"]["replicas"] == replicas


@pytest.mark.parametrize(("release", "phase"), [("1crm", "Succeeded"), ("crm.prod", "Failed")])
def test_any_release_name_installs_and_its_test_pod_goes(space, release, phase):
    def doctor():
        return [name for name in space.all("pods") if name.endswith("doctor")]

    space.helm("install", release, CHART, values=REQUIRED | {"runAsUser": None})
    wait_until_each_template_has_a_pod(space)
    with ThreadPoolExecutor() as threads:
        test = threads.submit(space.helm, "test", release, fails=phase == "Failed")
        [name] = wait_for(doctor, timeout=120)
        space.patch("pods", f"{name}/status", {"status": {"phase": phase}})  # as a kubelet would
        test.result()
    wait_for(lambda: not doctor())
