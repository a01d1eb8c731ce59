"""Debian's PostgreSQL and MariaDB, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import make_url

from apexq.store.local_server import free_port
from tests.support.waiting import wait_for

ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}
# `make test` runs only the first.
KINDS = [
    "sqlite",
    pytest.param("postgres", marks=[pytest.mark.needs("pg_ctlcluster"), pytest.mark.slow]),
    pytest.param("mariadb", marks=[pytest.mark.needs("mariadbd"), pytest.mark.slow]),
]


@contextmanager
def database(kind):
    """Gives the URL of an empty database, as SQLAlchemy writes it."""
    if kind == "postgres":
        with postgres() as found:
            yield make_url(f"postgresql+psycopg://test@127.0.0.1:{found['PGPORT']}/postgres")
    elif kind == "mariadb":
        with _mariadb() as port:
            yield make_url(f"mysql+pymysql://root@127.0.0.1:{port}/ledger")
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield make_url(f"sqlite:///{folder}/db")


def for_asyncio(url):
    return url.set(drivername=f"{url.get_backend_name()}+{ASYNC_DRIVERS[url.get_backend_name()]}")


@contextmanager
def _mariadb():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        common += ["--user=root"] if os.geteuid() == 0 else []
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        Path(folder, "first.sql").write_text("CREATE DATABASE ledger CHARACTER SET utf8mb4;")
        options = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        options += [f"--init-file={folder}/first.sql", f"--log-error={folder}/log.err"]
        options += ["--innodb-flush-log-at-trx-commit=0"]
        with subprocess.Popen(["mariadbd", *common, *options], stderr=subprocess.DEVNULL) as server:
            try:
                log = Path(folder, "log.err")
                wait_for(lambda: log.exists() and "ready for connections" in log.read_text(), 60)
                yield port
            finally:
                server.kill()


@contextmanager
def postgres(is_durable=False):
    """Gives the variables with which libpq reaches it."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=test", "--auth=trust", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {folder} -N 200 {'' if is_durable else '-F'}"
        run("pg_ctl", "start", "--options", options, "--log", f"{folder}/log")
        try:
            yield {
                "PGHOST": "127.0.0.1",
                "PGPORT": str(port),
                "PGUSER": "test",
                "PGDATABASE": "postgres",
            }
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
