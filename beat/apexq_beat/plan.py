"""Decides what a due trigger does now: which time runs, which are missed, and which is next."""

from typing import Any

from apexq.schedules.timings import GRACE, AskedTiming, Timing
from apexq.store.upkeep import Fire

_MAX_CATCH_UP = 100


def plan_fire(trigger_id: str, trigger: dict[str, Any], timing: Timing, now: int) -> Fire:
    """`trigger` is the stored record; its `unblocked` is when a run that it waited for ended."""
    fire = Fire(id=trigger_id, revision=trigger["revision"])
    if "paused" in trigger or "blocked" in trigger:  # it is due only for its finish_within
        fire["stands_still"] = True
        if upcoming := timing.restart(now, trigger["next"]):
            fire["next"] = upcoming
        return fire

    time, following = trigger["next"], timing.after(trigger["next"])
    until, keep = _horizon(trigger, now)

    if following is not None and following <= until and not isinstance(timing, AskedTiming):
        count, latest = timing.since(time, until, keep + 1)
        passed = [time, *latest]
        if count >= keep:
            fire["missed"], fire["last_missed"] = count + 1 - keep, passed[-keep - 1]
        if keep > 1:
            fire["owed_until"] = until
        time = passed[-keep:][0]
        following = timing.after(time)

    if trigger.get("misfire") == "skip" and now - max(time, trigger.get("unblocked", 0)) > GRACE:
        fire["missed"], fire["last_missed"] = fire.get("missed", 0) + 1, time
    else:
        fire["time"] = time
    if following is not None:
        fire["next"] = following
    return fire


def _horizon(trigger: dict[str, Any], now: int) -> tuple[int, int]:
    """Up to when fire times count as passed, and how many of the latest are to run, in turn."""
    until = min(now, trigger.get("end_at", now))
    if trigger.get("misfire") != "all":
        return until, 1
    if "unblocked" not in trigger:
        return until, _MAX_CATCH_UP
    # Of the times that passed while a run was open, only those owed from before run one by one.
    if trigger["next"] <= trigger.get("owed_until", 0):
        return min(until, trigger["owed_until"]), _MAX_CATCH_UP
    return until, 1
