"""Runs tests/support/shop.py."""

import json
import sys

from celery import Celery

from tests.support.cluster import Cluster


class Shop(Cluster):
    """`client` is a Celery app that knows neither the tasks nor apexq."""

    def __init__(self, store, broker, directory, backend=None, **settings):
        super().__init__(store, directory, module="tests.support.shop")
        self.environment |= {"BROKER": broker, "SETTINGS": json.dumps(settings)}
        self.environment |= {"BACKEND": backend} if backend else {}
        self.client = Celery(broker=broker, backend=backend, set_as_current=False)
        self.client.conf.update(settings)

    def celery(self, *arguments):
        return self.spawn(sys.executable, "-m", "celery", "-A", f"{self.module}:celery", *arguments)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.client.close()
