"""Whether a server can keep apexq's promises, judged from INFO alone: CONFIG is often disabled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerReport:
    version: str
    faults: list[str]
    warnings: list[str]
    used_memory: int
    max_memory: int


def judge(info_text: str) -> ServerReport:
    info = dict(line.split(":", 1) for line in info_text.splitlines() if ":" in line)
    version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy", "noeviction")
    mode = info.get("redis_mode") or info.get("server_mode")
    faults, warnings = [], []
    if int(version.partition(".")[0]) < 7:
        faults.append(f"It is version {version}; upgrade to Redis 7.0 or later, or to Valkey.")
    if mode == "cluster":
        faults.append("It is a cluster, which Celery cannot use; run one primary, with Sentinel.")
    elif mode == "sentinel":
        faults.append("It is a Sentinel; use a sentinel:// URL and set sentinel_master.")
    if policy != "noeviction":
        faults.append(
            f"Its maxmemory-policy is {policy}, so it may delete jobs when it is full; "
            f"set maxmemory-policy to noeviction."
        )
    if info.get("aof_enabled") == "0":
        warnings.append(
            "It has no append-only file, so a restart LOSES accepted jobs and schedules; "
            "set appendonly yes and appendfsync always."
        )
    return ServerReport(
        info.get("valkey_version", version),
        faults,
        warnings,
        int(info.get("used_memory", 0)),
        int(info.get("maxmemory", 0)),
    )
