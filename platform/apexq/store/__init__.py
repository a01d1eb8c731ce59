"""Redis holds the truth. This package alone knows its keys and commands.

Each Lua script in lua/transitions and lua/queries stands behind one typed method here.
"""

from apexq.store.address import RedisAddress
from apexq.store.audit import AuditStore
from apexq.store.connection import Connection
from apexq.store.jobs import JobStore
from apexq.store.monitors import MonitorStore
from apexq.store.overview import Overview
from apexq.store.receipts import ReceiptStore
from apexq.store.search import SearchStore
from apexq.store.tenants import TenantStore
from apexq.store.triggers import TriggerStore
from apexq.store.turns import TurnStore
from apexq.store.upkeep import UpkeepStore


class Store:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.jobs = JobStore(connection)
        self.search = SearchStore(connection, self.jobs)
        self.triggers = TriggerStore(connection)
        self.tenants = TenantStore(connection)
        self.turns = TurnStore(connection)
        self.receipts = ReceiptStore(connection)
        self.upkeep = UpkeepStore(connection)
        self.audit = AuditStore(connection)
        self.monitors = MonitorStore(connection)
        self.overview = Overview(connection)


__all__ = ["Connection", "RedisAddress", "Store"]
