"""Runs containers' commands as local processes, with their paths, hosts and ports made local."""

import os
import re
import subprocess
import sys
from pathlib import Path

from apexq.store.local_server import free_port
from tests.support.cluster import ROOT, Process


class Containers:
    def __init__(self, directory, redis_host):
        self.directory, self._redis_host = directory, redis_host
        self.ports = {"6379": free_port(), "5555": free_port()}
        self.running = {}
        self._specs = {}

    def define(self, name, command, environment, mounts):
        """`mounts` maps a path in the container to the name of a folder here."""
        folders = {path: self.directory / folder for path, folder in mounts.items()}
        for folder in folders.values():
            folder.mkdir(exist_ok=True)

        def localise(text):
            for path, folder in folders.items():
                if text == path or text.startswith(f"{path}/"):
                    return f"{folder}{text.removeprefix(path)}"
            text = text.replace(f"@{self._redis_host}:", "@127.0.0.1:").replace(
                "0.0.0.0", "127.0.0.1"
            )
            return re.sub(r"\b(6379|5555)\b", lambda port: str(self.ports[port[0]]), text)

        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        local = {key: localise(value) for key, value in environment.items()}
        self._specs[name] = (command, {**local, "PATH": path, "C_FORCE_ROOT": "1"}, localise)

    def environment(self, name):
        return self._specs[name][1]

    def start(self, name):
        command, environment = self._local(name, self._specs[name][0])
        log_path = self.directory / f"{name}.log"
        self.running[name] = Process(command, log_path, ROOT / "examples", environment)
        return self.running[name]

    def passes(self, name, probe):
        command, environment = self._local(name, probe)
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    def _local(self, name, command):
        _, environment, localise = self._specs[name]
        program, *arguments = map(localise, command)
        port = str(self.ports["6379"])
        loopback = {
            "redis-server": ["--bind", "127.0.0.1", "--port", port],
            "redis-cli": ["-p", port],
        }
        return [program, *loopback.get(program, []), *arguments], environment

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name, process in self.running.items():
            process.kill()
            print(f"--- {name}\n{process.log[-2000:]}")
