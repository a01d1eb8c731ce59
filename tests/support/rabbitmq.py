"""Debian's RabbitMQ, as a private node on loopback."""

import os
import signal
import subprocess
from contextlib import suppress

import kombu

from apexq.store.local_server import free_port, is_listening
from tests.support.waiting import wait_for

SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"  # the one on the PATH changes to a system user


class RabbitMQ:
    def __init__(self, directory):
        self.directory, self.port, self._epmd_port = directory, free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        directory.mkdir()
        (directory / "plugins").write_text("[].")
        settings = f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
        settings += "distribution.listener.interface = 127.0.0.1\n"
        (directory / "rabbit.conf").write_text(settings)
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbit.conf"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }

    def start(self):
        self._server = self._spawn(SERVER)
        wait_for(lambda: is_listening("127.0.0.1", self.port) or self._server.poll(), 120)
        with kombu.Connection(self.url) as connection:
            connection.ensure_connection(max_retries=10)

    def stop(self):
        self._server.terminate()
        self._server.wait(120)

    def _spawn(self, *command):
        with (self.directory / "output.log").open("ab") as log:
            return subprocess.Popen(
                command,
                env=self._environment,
                cwd=self.directory,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        self._epmd = self._spawn("epmd")  # or Erlang would start one that outlives the test
        wait_for(lambda: is_listening("127.0.0.1", self._epmd_port))
        self.start()
        return self

    def __exit__(self, *exception):
        for process in (self._server, self._epmd):
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
