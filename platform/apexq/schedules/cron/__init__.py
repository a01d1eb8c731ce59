"""Cron expressions in Salesforce's, Spring's and Unix's dialects."""

from apexq.schedules.cron.cron import Cron
from apexq.schedules.cron.dialects import Dialect

__all__ = ["Cron", "Dialect"]
