"""The processes of system.py, with a database that they reach through a proxy."""

import sys
from contextlib import ExitStack

import sqlalchemy as sa

from tests.chaos.ledger import traps
from tests.chaos.system import System
from tests.support.cluster import Cluster
from tests.support.databases import database
from tests.support.proxy import Proxy

MODULE = "tests.chaos.ledger.load"


class Ledger:
    """An empty ledger, and what a process needs in its environment to write it."""

    def __init__(self, adapter, url):
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.proxy = url.port and Proxy(url.port)
        reached_at = url.set(port=self.proxy.port) if self.proxy else url
        self.environment = {"LEDGER_ADAPTER": adapter, "LEDGER_URL": str(reached_at)}
        with self.engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE ledger (entry VARCHAR(100))")

    def attach(self, cluster: Cluster):
        cluster.module = MODULE
        cluster.environment |= self.environment
        (cluster.directory / traps.FOLDER).mkdir()

    def create_tables(self, cluster):
        process = cluster.spawn(sys.executable, "-m", MODULE, "create-tables")
        assert process.wait() == 0, process.log

    def read(self, query="SELECT entry FROM ledger"):
        with self.engine.connect() as connection:
            return list(connection.exec_driver_sql(query).scalars())

    def close(self):
        if self.proxy:
            self.proxy.close()


class LedgerSystem(System):
    module, threads = MODULE, 25

    def __init__(self, directory, seed, seconds, mutation, adapter, kind):
        super().__init__(directory, seed, seconds, mutation)
        self._adapter, self._kind = adapter, kind

    def prepare(self, cleanup: ExitStack):
        self.ledger = Ledger(self._adapter, cleanup.enter_context(database(self._kind)))
        cleanup.callback(self.ledger.close)
        self.ledger.attach(self.cluster)
        self.ledger.create_tables(self.cluster)
