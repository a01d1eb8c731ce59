"""The quota's last 24 hours, as stacked bars for the template to draw."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from apexq.records import Quota
from apexq.times import find_zone

_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#edc948")
_OTHERS, _GREY = "All others", "#9c9c9c"


@dataclass(frozen=True)
class Share:
    name: str
    colour: str
    executions: int


@dataclass(frozen=True)
class Chart:
    bars: list[tuple[datetime, list[Share]]]
    legend: list[Share]
    tallest: int


def quota_chart(quota: Quota, now: datetime, zone: str) -> Chart:
    colours = dict(zip(quota.by_job, _COLOURS, strict=False))  # the largest users come first

    def shares(by_job: dict[str, int]) -> list[Share]:
        grouped = Counter[str]()
        for name, executions in by_job.items():
            grouped[name if name in colours else _OTHERS] += executions
        palette = {**colours, _OTHERS: _GREY}
        return [
            Share(name, colour, grouped[name]) for name, colour in palette.items() if grouped[name]
        ]

    this_hour = now.replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=ago) for ago in range(24, -1, -1)]
    return Chart(
        bars=[
            (hour.astimezone(find_zone(zone)), shares(quota.by_hour.get(hour, {})))
            for hour in hours
        ],
        legend=shares(quota.by_job),
        tallest=max((sum(by_job.values()) for by_job in quota.by_hour.values()), default=0) or 1,
    )
