"""Real beat and worker processes around one Redis."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import redis

from tests.support.sample_jobs import build
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
MEASURED = ROOT / "tests/support/measured"


def measured(environment):
    """Under `--cov`, has a process count towards the coverage; see measured/sitecustomize.py."""
    coverage = sys.modules.get("coverage")
    if not (coverage and coverage.Coverage.current() and "PYTHONPATH" in environment):
        return environment
    return environment | {
        "PYTHONPATH": f"{environment['PYTHONPATH']}{os.pathsep}{MEASURED}",
        "COVERAGE_PROCESS_START": str(ROOT / "pyproject.toml"),
        "COVERAGE_FILE": str(ROOT / ".coverage"),
    }


class Process:
    def __init__(self, command, log_path, directory, environment):
        self.log_path, environment = log_path, measured(environment)
        self._is_measured = "COVERAGE_PROCESS_START" in environment
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=directory,
                env=environment,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def is_running(self):
        return self.popen.poll() is None

    def children(self):
        return psutil.Process(self.pid).children()

    def signal_all(self, number):
        """Signal it and its pool, which share the process group that it leads."""
        if self.popen.returncode is None:  # once it is reaped, the id may be another's
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.popen.wait()

    def save_coverage(self):
        if not (self._is_measured and self.is_running):
            return
        with contextlib.suppress(psutil.Error, TimeoutError):
            group = [psutil.Process(self.pid), *self.children()]
            self.signal_all(signal.SIGXCPU)
            ended = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
            wait_for(lambda: all(each.status() in ended for each in group), timeout=2)

    def terminate(self):
        self.popen.terminate()
        return self.wait()

    def wait(self, timeout=60):
        return self.popen.wait(timeout)


class Cluster:
    """`app` is a producer for the same jobs that the processes run."""

    def __init__(self, url, directory, module="tests.support.sample_app", toml=""):
        self.url, self.directory, self.module = url, directory, module
        self.processes, self._log_numbers = [], itertools.count()
        self.environment = {
            **os.environ,
            "APEXQ_REDIS_URL": url,
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(directory)]),
            "JOURNAL": str(directory / "journal"),
            "C_FORCE_ROOT": "1",
        }
        (directory / "journal").touch()
        self.configure(toml)

    def configure(self, toml, **keywords):
        """Write apexq.toml, which processes started from now on read."""
        path = self.directory / "apexq.toml"
        path.write_text(toml or "# Nothing is declared.")
        self.app, self.jobs = build(config=path, **{"redis_url": self.url, **keywords})

    @property
    def raw(self):
        return redis.Redis.from_url(self.url, decode_responses=True)

    def spawn(self, *command, **environment):
        log_path = self.directory / f"{next(self._log_numbers)}.log"
        process = Process(command, log_path, self.directory, self.environment | environment)
        self.processes.append(process)
        return process

    def apexq(self, *arguments, **environment):
        command = [sys.executable, "-m", "apexq_console", "-A", self.module, *arguments]
        return self.spawn(*command, **environment)

    def beats(self, count, **environment):
        started = [self.apexq("beat", **environment) for _ in range(count)]
        wait_for(lambda: all(self._lists(each, self.app.health().beats) for each in started))
        return started

    def beat(self, **environment):
        return self.beats(1, **environment)[0]

    def worker(self, *arguments, concurrency=2, **environment):
        size = ["-c", str(concurrency)] if concurrency else []
        worker = self.apexq("worker", *size, *arguments, **environment)
        wait_for(lambda: " ready." in worker.log or not worker.is_running)
        assert worker.is_running, worker.log
        return worker

    def dashboard(self, *arguments, **environment):
        """Returns its address, with any prefix."""
        process = self.apexq("dashboard", "--port", "0", *arguments, **environment)
        return wait_for(lambda: re.search(r"Dashboard: (\S+)/apexq\n", process.log))[1]

    def lock_holder(self):
        def holder():
            holders = [beat for beat in self.app.health().beats if beat.holds_lock]
            return next((each for each in self.processes if self._lists(each, holders)), None)

        return wait_for(lambda: (found := holder()) and found.is_running and found)

    def kill_all(self):
        for process in self.processes:
            process.kill()

    def journal(self, event=None):
        """What the jobs themselves wrote down."""
        lines = (self.directory / "journal").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    @staticmethod
    def _lists(process, beats):
        return any(f":{process.pid}:" in beat.id for beat in beats)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.save_coverage()
        self.kill_all()
        for process in self.processes:
            print(f"--- {' '.join(process.popen.args[2:])}\n{process.log[-4000:]}")
