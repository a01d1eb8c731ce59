"""Finds apexq's models, which cannot be imported before Django has loaded its apps."""

from typing import Any

from django.apps import apps

from apexq.errors import InvalidSettings


def model(name: str) -> Any:
    if not apps.is_installed("apexq.django"):
        raise InvalidSettings(
            "apexq keeps its outbox and its receipts in your database. Add 'apexq.django' to "
            "INSTALLED_APPS, and run `manage.py migrate`."
        )
    return apps.get_model("apexq", name)
