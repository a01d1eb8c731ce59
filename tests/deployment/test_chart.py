import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from apexq.settings.schema import Limits, Retention, ScheduleEntry, Settings, ThrottleEntry
from charts.readme import readme
from tests.deployment.rendering import CHART, document, helm, pods_of, render

pytestmark = pytest.mark.needs("helm")

PEER = [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]
EVERYTHING = {
    "throttles": {"crm-api": {"rate": "5/s", "concurrency": 2}},
    "settings": {"timezone": "Europe/Paris", "retention": {"max_jobs": 2_000_000}},
    "limits": {
        "daily_executions": 5_000_000,
        "scheduled_jobs": "unlimited",
        "sub_hourly_cron": False,
    },
    "schedules": {
        'Nächtlich "a.b"': {
            "job": "Close",
            "hour_of_day": 0,
            "args": {"text": "a\nb <\\> 🌙", "rate": 0.5, "ids": [1, {"deep": []}], "none": {}},
        }
    },
    "env": [{"name": "CRM_DB", "value": "/data/crm.db"}],
    "envFrom": [{"secretRef": {"name": "crm"}}],
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "crm"}}],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    "podAnnotations": {"team": "crm"},
    "podLabels": {"team": "crm"},
    "serviceAccount": {"create": True, "annotations": {"role": "crm"}},
    "initContainers": [{"name": "migrate", "image": "crm"}],
    "sidecars": [{"name": "proxy", "image": "proxy"}],
    "priorityClassName": "high",
    "enabled": True,
    "beat": {"nodeSelector": {"pool": "small"}, "tolerations": [{"operator": "Exists"}]},
    "queues": {
        "batch": {"keda": {"enabled": True, "minReplicas": 0}, "longestStepSeconds": 3600},
        "Big_Reports": {"replicas": 0, "resources": {"limits": {"memory": "2Gi"}}},
        "queueable": {
            "env": [
                {"name": "REDIS_PASSWORD", "value": "mine"},
                {"name": "CRM_DB", "value": "own"},
            ],
            "disruptionBudget": {"minAvailable": "50%"},
            "podLabels": {"io": "yes"},
            "volumes": [{"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}}],
        },
        "schedulable": {"enabled": False},
    },
    "dashboard": {"ingress": {"enabled": True, "host": "jobs.example", "tlsSecret": "tls"}},
    "monitoring": {
        "serviceMonitor": True,
        "alerts": True,
        "labels": {"release": "prometheus"},
        "prometheusUrl": "http://prometheus:9090",
    },
    "networkPolicy": {"enabled": True, "redisFrom": PEER, "dashboardFrom": PEER},
}
VALUE_SETS = {
    "defaults": {},
    "everything": EVERYTHING,
    "own-redis": {
        "redis": {"enabled": False, "urlSecret": "redis"},
        "dashboard": {"enabled": False},
    },
    "own-secrets": {"redis": {"existingSecret": "r"}, "dashboard": {"existingSecret": "d"}},
}
CUSTOM_KINDS = ("ScaledObject", "ServiceMonitor", "PrometheusRule")


@pytest.mark.parametrize("name", VALUE_SETS)
def test_it_lints_validates_and_is_locked_down(name, tmp_path):
    lint = helm("lint", "--strict", values=VALUE_SETS[name])
    assert lint.returncode == 0, lint.stdout
    manifests = render(
        VALUE_SETS[name], release="a-release-with-a-name-as-long-as-helm-allows-it-to-be"
    )
    path = tmp_path / "manifests.yaml"
    path.write_text(
        yaml.safe_dump_all(each for each in manifests if each["kind"] not in CUSTOM_KINDS)
    )
    validator = Path(sys.executable).with_name("kubernetes-validate")
    subprocess.run([validator, "--strict", "--kubernetes-version", "1.33", path], check=True)

    assert max(len(each["metadata"]["name"]) for each in manifests) <= 63
    assert any(each["kind"] == "Secret" for each in manifests) == (
        name in ("defaults", "everything")
    )
    for pod in pods_of(manifests).values():
        [container] = pod["containers"]
        assert pod["automountServiceAccountToken"] is False
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("", {"name": "d", "key": "basic-auth"}),
        (None, {"name": "d", "key": "basic-auth"}),  # as after --reuse-values
        ("t", {"name": "t", "key": "token"}),
    ],
)
def test_prometheus_and_the_dashboard_read_the_same_token(own, expected):
    monitoring = {"serviceMonitor": True, "tokenSecret": own}
    manifests = render({"monitoring": monitoring, "dashboard": {"existingSecret": "d"}})
    [endpoint] = document(manifests, "ServiceMonitor")["spec"]["endpoints"]
    variables = pods_of(manifests)["crm-apexq-dashboard"]["containers"][0]["env"]
    assert endpoint["authorization"] == {"type": "Bearer", "credentials": expected}
    assert {"name": "FLOWER_METRICS_TOKEN", "valueFrom": {"secretKeyRef": expected}} in variables


def test_values_reach_the_workers_and_the_config_file_unchanged():
    manifests = render(EVERYTHING)
    workers = {
        each["metadata"]["name"].removeprefix("crm-apexq-worker-"): (
            each["spec"].get("replicas"),
            each["spec"]["template"]["spec"]["terminationGracePeriodSeconds"],
        )
        for each in manifests
        if each["kind"] == "Deployment" and "worker" in each["metadata"]["name"]
    }
    assert workers == {"batch": (None, 3660), "big-reports": (0, 660), "queueable": (2, 660)}
    [scaler] = [each["spec"] for each in manifests if each["kind"] == "ScaledObject"]
    assert scaler["minReplicaCount"] == 0

    [config] = [each["data"]["apexq.toml"] for each in manifests if each["kind"] == "ConfigMap"]
    given = EVERYTHING["settings"] | {
        key: EVERYTHING[key] for key in ("limits", "throttles", "schedules")
    }
    assert json.dumps(tomllib.loads(config), sort_keys=True) == json.dumps(given, sort_keys=True)
    assert Settings.model_validate(tomllib.loads(config)).limits.daily_executions == 5_000_000


def test_the_schema_has_the_same_keys_as_the_settings():
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]
    assert schema["limits"]["properties"].keys() == Limits.model_fields.keys()
    assert (
        schema["schedules"]["additionalProperties"]["properties"].keys()
        == ScheduleEntry.model_fields.keys()
    )
    throttle = schema["throttles"]["additionalProperties"]["properties"]
    assert throttle.keys() == ThrottleEntry.model_fields.keys()
    settings = schema["settings"]["properties"]
    assert settings["retention"]["properties"].keys() == Retention.model_fields.keys()
    set_elsewhere = {
        "redis_url",
        "sentinel_password",
        "heartbeat_file",
        "limits",
        "throttles",
        "schedules",
    }
    assert settings.keys() == Settings.model_fields.keys() - set_elsewhere


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"app": ""}, "app is required"),
        ({"beat": {"replcas": 2}}, "replcas"),
        ({"limits": {"daily_execution": 5}}, "daily_execution"),
        ({"queues": {"batch": {"concurrency": 0}}}, "concurrency"),
        ({"schedules": {"a": {"fixed_rate": 5000}}}, "fixed_rate"),
        (
            {"schedules": {"a": {"cron": "@daily", "hourly": True}}},
            "schedules.a has cron and hourly",
        ),
        ({"schedules": {"a": {"job": "A", "cron": "0 2 * * *"}}}, "five fields"),
        ({"queues": {"Bad Queue": {}}}, "Bad Queue"),
        ({"redis": {"urlSecret": "mine"}}, "redis.urlSecret"),
        ({"redis": {"enabled": False}}, "redis.urlSecret"),
        (
            {"queues": {"batch": {"replicas": 3, "keda": {"enabled": True}}}},
            "queues.batch.replicas",
        ),
        ({"worker": {"keda": {"enabled": True}}}, "monitoring.prometheusUrl"),
        ({"dashboard": {"enabled": False}, "monitoring": {"alerts": True}}, "monitoring.alerts"),
        ({"dashboard": {"ingress": {"enabled": True}}}, "dashboard.ingress.host"),
        ({"image": {"repository": "crm", "tag": 1.10}}, "put it in quotes"),
        ({"image": {"repository": "crm", "tag": 1.0}}, "such as 1.0"),
        ({"worker": {"threads": 9}, "queues": {"batch": {"concurrency": 2}}}, "threads: 0"),
        ({"schedules": {"a": {"args": {"id": 2**53 + 1}}}}, "too long"),
        ({"fullnameOverride": "CRM.prod"}, "fullnameOverride"),
        ({"serviceAccount": {"annotations": {"a": "b"}}}, "serviceAccount.create"),
        ({"sidecars": [{"name": "proxy"}]}, "image"),
        ({"env": [{"name": "APEXQ_REDIS_URL", "value": "redis://x"}]}, "APEXQ_REDIS_URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistyped_or_contradictory_value_fails_with_its_name(values, name):
    result = helm("template", "crm", values=values)
    assert result.returncode != 0
    assert name in result.stderr


def test_workers_can_read_an_adopted_apps_own_queues_too():
    values = {
        "worker": {"celeryQueues": ["celery"]},
        "queues": {"batch": {"celeryQueues": ["mail"]}},
    }
    rendered = str(render({**EVERYTHING, **values}))
    assert "'batch', '--concurrency', '2', '--celery-queues', 'celery,mail'" in rendered


def test_a_queue_can_have_threads_and_scales_by_them():
    values = {**EVERYTHING, "queues": {"batch": {"threads": 200, "keda": {"enabled": True}}}}
    rendered = str(render(values))
    assert "'--queues', 'batch', '--threads', '200'" in rendered
    assert "'--queues', 'queueable', '--concurrency', '2'" in rendered
    assert "'threshold': '200'" in rendered


def test_a_queue_adds_to_what_every_pod_gets():
    manifests = render(EVERYTHING)
    template = document(manifests, "Deployment", "queueable")["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    [container] = pod["containers"]
    own = [(each["name"], each["value"]) for each in container["env"][-2:]]
    assert (own, len(container["env"])) == ([("CRM_DB", "own"), ("REDIS_PASSWORD", "mine")], 7)
    assert (labels["team"], labels["io"], pod["priorityClassName"]) == ("crm", "yes", "high")
    assert [each.get("emptyDir") for each in pod["volumes"]] == [None, {"sizeLimit": "1Gi"}, None]
    assert "command" not in container  # which would bypass the image's init
    others = [(each["name"], each.get("restartPolicy")) for each in pod["initContainers"]]
    assert others == [("proxy", "Always"), ("migrate", None)]
    assert pod["initContainers"][0]["securityContext"] == container["securityContext"]
    account = document(manifests, "ServiceAccount")["metadata"]
    assert (account["name"], account["annotations"]) == (pod["serviceAccountName"], {"role": "crm"})
    assert document(manifests, "PodDisruptionBudget", "queueable")["spec"]["minAvailable"] == "50%"
    assert (
        "io"
        not in document(manifests, "Deployment", "batch")["spec"]["template"]["metadata"]["labels"]
    )


def test_security_contexts_can_be_overridden_and_the_user_left_to_the_cluster():
    values = {"runAsUser": None, "podSecurityContext": {"fsGroup": 7, "seccompProfile": None}}
    own = {"readOnlyRootFilesystem": False, "capabilities": {"add": ["NET_BIND_SERVICE"]}}
    pods = pods_of(render(values | {"securityContext": own}))
    assert pods["crm-apexq-beat"]["securityContext"] == {"runAsNonRoot": True, "fsGroup": 7}
    security = pods["crm-apexq-beat"]["containers"][0]["securityContext"]
    assert (security["readOnlyRootFilesystem"], [*security["capabilities"]]) == (
        False,
        ["add", "drop"],
    )
    assert pods["crm-apexq-redis"]["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}


DIGEST = "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("release", "values", "name", "image"),
    [
        ("1crm", {"tag": 20270101}, "r1crm-apexq-.{6}", "crm:20270101"),
        ("crm.prod", {"digest": DIGEST}, "crm-prod-apexq-.{6}", f"crm@{DIGEST}"),
        ("crm", {"tag": "1.10", "digest": DIGEST}, "jobs", f"crm:1.10@{DIGEST}"),
    ],
)
def test_names_fit_a_service_and_images_are_as_given(release, values, name, image):
    override = {"fullnameOverride": "jobs"} if name == "jobs" else {}
    manifests = render({"image": {"repository": "crm", **values}, **override}, release)
    assert re.fullmatch(
        f"{name}-redis", document(manifests, "Service", "redis")["metadata"]["name"]
    )
    assert document(manifests, "Pod")["spec"]["containers"][0]["image"] == image


def test_the_readme_is_made_from_the_values():
    assert (CHART / "README.md").read_text() == readme()
