"""The processes under chaos. Each reaches Redis through a proxy of its own."""

import itertools
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field

from apexq import App
from apexq.store.local_server import LocalServer
from tests.support.audit import audit
from tests.support.cluster import Cluster, Process
from tests.support.proxy import Proxy
from tests.support.stored import Stored

LEASE_SECONDS = 3
ROLES = ["beat"] * 3 + ["worker"] * 3 + ["producer"] * 2


@dataclass
class Member:
    role: str
    proxy: Proxy
    has_threads: bool = False
    process: Process = None
    in_fault: threading.Lock = field(default_factory=threading.Lock)


class System:
    module, threads = "tests.chaos.load", 500

    def __init__(self, directory, seed, seconds, mutation):
        self._seed, self._seconds, self._mutation = seed, seconds, mutation
        self._numbers = itertools.count()
        self.server = self.make_server(directory / "redis")
        self.cluster = Cluster(self.server.url, directory, module=self.module)
        self.redis_in_fault, self.quota_in_fault = threading.Lock(), threading.Lock()
        self.problems, self.overfilled, self.starved = [], [], set()
        self._toml = directory / "apexq.toml"

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.enter_context(self.server)
            self.set_quota(10**9)
            self.prepare(cleanup)
            cleanup.callback(self.cluster.kill_all)
            self.app = App("crm", redis_url=self.server.url, config=self._toml)
            self.app.now()
            self.members = [Member(role, self.make_proxy()) for role in ROLES]
            self.those("worker")[-1].has_threads = True
            for member in self.members:
                if member.proxy:
                    cleanup.callback(member.proxy.close)
                self.start(member)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def make_server(self, directory):
        return LocalServer(directory)

    def make_proxy(self):
        return Proxy(self.server.port)

    def audit(self):
        audit(Stored(self.server.url))

    def prepare(self, cleanup):
        """Starts whatever else the processes need."""

    def those(self, *roles):
        return [member for member in self.members if member.role in roles]

    def start(self, member, clock_skew=0):
        environment = {
            "APEXQ_REDIS_URL": (member.proxy or self.server).url,
            "MUTATION": self._mutation or "",
            "CLOCK_SKEW": str(clock_skew or ""),
        }
        if member.role == "producer":
            name = f"seed{self._seed}.producer{next(self._numbers)}"
            command = [sys.executable, "-m", self.module, name, str(self._seconds + 300)]
            member.process = self.cluster.spawn(*command, **environment)
        else:
            size = ["--threads", str(self.threads)] if member.has_threads else ["-c", "2"]
            options = size if member.role == "worker" else []
            member.process = self.cluster.apexq(member.role, *options, **environment)

    def require_alive(self, member):
        if not member.process.is_running:
            self.problems.append(f"a {member.role} exited by itself; see {member.process.log_path}")

    def set_quota(self, limit, kept=10):
        draft = self.cluster.directory / "draft.toml"
        limits = f"daily_executions = {limit}\nkept_for_schedules = {kept}"
        draft.write_text(f'lease = "{LEASE_SECONDS}s"\n[limits]\n{limits}\n')
        draft.replace(self._toml)
