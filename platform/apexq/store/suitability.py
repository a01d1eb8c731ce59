"""Whether a server can keep apexq's promises, judged from INFO alone: CONFIG is often disabled."""

from typing import NamedTuple


class ServerReport(NamedTuple):
    version: str
    faults: list[str]
    warnings: list[str]
    used_memory: int
    max_memory: int
    has_aof: bool
    replicas: int


def read_info(text: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def mode_in(info: dict[str, str]) -> str | None:
    return info.get("redis_mode") or info.get("server_mode")


def judge(info_text: str, may_be_cluster: bool = True) -> ServerReport:
    info = read_info(info_text)
    version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy", "noeviction")
    mode = mode_in(info)
    faults, warnings = [], []
    if int(version.partition(".")[0]) < 7:
        faults.append(f"It is version {version}; upgrade to Redis 7.0 or later, or to Valkey.")
    if mode == "cluster" and not may_be_cluster:
        faults.append("It is a cluster; name it in redis_url, with redis:// or rediss://.")
    elif mode == "sentinel":
        faults.append("It is a Sentinel; use a sentinel:// URL and set sentinel_master.")
    if policy.startswith("allkeys"):  # the others evict only keys with a TTL, and ours have none
        faults.append(
            f"Its maxmemory-policy is {policy}, so it may delete jobs when it is full; "
            f"set maxmemory-policy to noeviction or volatile-lru."
        )
    has_aof, replicas = info.get("aof_enabled") != "0", int(info.get("connected_slaves", 0))
    if not (has_aof or replicas):
        fix = "add a replica with automatic failover"
        if "ElastiCache" not in info.get("os", ""):  # which has no such file to offer
            fix = f"set appendonly yes and appendfsync always, or {fix}"
        warnings.append(
            f"It has no append-only file and no replica, so a restart LOSES accepted jobs and "
            f"schedules; {fix}."
        )
    return ServerReport(
        info.get("valkey_version", version),
        faults,
        warnings,
        int(info.get("used_memory", 0)),
        int(info.get("maxmemory", 0)),
        has_aof,
        replicas,
    )
