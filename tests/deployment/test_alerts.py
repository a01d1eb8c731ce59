"""The chart's alert rules, run by promtool on series with a sample a minute."""

import subprocess

import pytest
import yaml

from tests.deployment.rendering import document, render

pytestmark = pytest.mark.needs("helm", "promtool")

# A metric with its labels, and its values. One that ends in `stale` belonged to a pod that is gone.
WELL = {
    "store_up{}": "1x300",
    "beat_last_tick_timestamp_seconds{}": "0+60x300",
    'queue_workers{queue="batch"}': "0x300",
    'queue_startable{queue="batch"}': "0x300",
    'queue_oldest_seconds{queue="batch"}': "899x300",
    'trigger_last_fire_timestamp_seconds{trigger="t"}': "0+60x300",
    'trigger_last_success_timestamp_seconds{trigger="t"}': "1+60x300",
    'trigger_next_fire_timestamp_seconds{trigger="t"}': "60+60x300",
    'jobs_ended_total{name="Sync",outcome="ok"}': "0+9x300",
    'jobs_ended_total{name="Sync",outcome="failed"}': "7x300",
    "quota_used{}": "79x300",
    "quota_limit{}": "100x300",
    "redis_memory_used_bytes{}": "72x300",
    "redis_memory_limit_bytes{}": "100x300",
}
OLD_POD, NEW_POD = "{}x99 stale", "_x103 {}x200"
CASES = {
    "all is well": (None, {}),
    "Redis is away": (
        "ApexqStoreUnreachable",
        {"store_up{}": "1x100 0x200", "beat_last_tick_timestamp_seconds{}": "0+60x100 stale"},
    ),
    "no beat ticks": ("ApexqNoBeat", {"beat_last_tick_timestamp_seconds{}": "0x300"}),
    "the dashboard is gone": ("ApexqNoBeat", {"store_up{}": "1x100 stale"}),
    "work has no worker": ("ApexqNoWorker", {'queue_startable{queue="batch"}': "3x300"}),
    "a trigger is overdue": (
        "ApexqStaleTrigger",
        {'trigger_next_fire_timestamp_seconds{trigger="t"}': "0x300"},
    ),
    "a trigger has not succeeded, and the dashboard's pod was replaced": (
        "ApexqStaleTrigger",
        {
            'trigger_last_fire_timestamp_seconds{trigger="t"}': OLD_POD.format(9),
            'trigger_last_success_timestamp_seconds{trigger="t"}': OLD_POD.format(1),
            'trigger_last_fire_timestamp_seconds{trigger="t",pod="new"}': NEW_POD.format(9),
            'trigger_last_success_timestamp_seconds{trigger="t",pod="new"}': NEW_POD.format(1),
        },
    ),
    "a night is past its deadline": (
        "ApexqScheduleOverdue",
        {'trigger_overdue{trigger="t"}': "1x300"},
    ),
    "a job failed between two pods": (
        "ApexqJobsFailing",
        {
            'jobs_ended_total{name="Sync",outcome="failed"}': "7x119 stale",
            'jobs_ended_total{name="Sync",outcome="failed",pod="new"}': "_x123 8x100",
        },
    ),
    "a backlog is old": ("ApexqOldBacklog", {'queue_oldest_seconds{queue="batch"}': "901x300"}),
    "the quota is nearly used": ("ApexqQuotaNearlyUsed", {"quota_used{}": "80x300"}),
    "Redis is filling": ("ApexqRedisFilling", {"redis_memory_used_bytes{}": "76x300"}),
}


def test_each_alert_fires_for_its_cause_and_no_other_does(tmp_path):
    rules = document(render({"monitoring": {"alerts": True}}), "PrometheusRule")["spec"]
    release = '{namespace="default",service="crm-apexq-dashboard",'
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [
                {"series": "apexq_" + series.replace("{", release), "values": values}
                for series, values in (WELL | changes).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "130m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
                    * bool(alert),
                }
            ],
        }
        for name, (alert, changes) in CASES.items()
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests})
    )
    result = subprocess.run(
        ["promtool", "test", "rules", "tests.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} <= {
        alert for alert, _ in CASES.values()
    }
