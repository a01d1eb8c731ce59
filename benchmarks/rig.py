"""A fresh Redis, and one system's processes around it."""

import importlib
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import redis

from apexq.store.local_server import LocalServer
from tests.support.cluster import ROOT, Process
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for


class Rig:
    """The producer is a process of its own, since each system reads its URL on import."""

    def __init__(self, system, stamped=(), fsync="everysec", lag=0.0, environment=None):
        self.module = f"benchmarks.systems.with_{system}"
        self._stamped, self._fsync, self._lag = stamped, fsync, lag
        self._more_environment = environment or {}

    def __enter__(self):
        with ExitStack() as cleanup:
            self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            options = ["--appendonly", "yes", "--appendfsync", self._fsync]
            server = cleanup.enter_context(LocalServer(self.directory, options=options))
            self.redis = redis.Redis.from_url(server.url, socket_timeout=None)
            url = server.url
            if self._lag:
                proxy = cleanup.enter_context(closing(Proxy(urlsplit(url).port)))
                url, proxy.lag = proxy.url, self._lag
            self.environment = {
                "BENCH_REDIS_URL": url,
                "BENCH_STAMPED": " ".join(map(str, self._stamped)),
                "PYTHONPATH": str(ROOT),
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "C_FORCE_ROOT": "1",
                **self._more_environment,
            }
            spawn = multiprocessing.get_context("spawn")
            self._producer = ProcessPoolExecutor(1, spawn, _set_environment, [self.environment])
            cleanup.enter_context(self._producer)
            (self.directory / "stamps").touch()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def get(self, name):
        return self._producer.submit(_get, self.module, name).result()

    def call(self, name, *arguments):
        """Returns the function's value, when it was called, and how many seconds it took."""
        return self._producer.submit(_call, self.module, name, arguments).result()

    def start(self, command, **environment):
        log_path = self.directory / f"{time.time_ns()}.log"
        process = Process(command, log_path, self.directory, self.environment | environment)
        self._cleanup.callback(process.kill)
        return process

    def start_idle_workers(self, command="WORKER"):
        self.start(self.get(command))
        time.sleep(4)  # not every system says when it is ready

    def stamps(self, meanwhile=lambda: None):
        """When each of the chosen jobs ran, once all have."""

        def read():
            time.sleep(0.1)
            meanwhile()
            lines = (self.directory / "stamps").read_text().splitlines()
            return len(lines) == len(self._stamped) and lines

        return {int(number): float(at) for number, at in map(str.split, wait_for(read, 1800))}

    def memory(self):
        info = self.redis.info("memory")
        return info["used_memory"] - info["mem_not_counted_for_evict"] - info["mem_clients_normal"]

    def clients(self):
        return self.redis.info("clients")["connected_clients"]

    def cpu_seconds(self):
        info = self.redis.info("cpu")
        return info["used_cpu_sys_main_thread"] + info["used_cpu_user_main_thread"]

    def slowest_script_ms(self):
        """Redis logs those over 10 ms."""
        return max((entry["duration"] / 1000 for entry in self.redis.slowlog_get(128)), default=0)


def _set_environment(environment):
    os.environ.update(environment)


def _get(module, name):
    return getattr(importlib.import_module(module), name)


def _call(module, name, arguments):
    function, called_at, started = _get(module, name), time.time(), time.perf_counter()
    return function(*arguments), called_at, time.perf_counter() - started
