"""Cron expressions in Salesforce's and Spring's dialects."""

from apexq.schedules.cron.cron import Cron
from apexq.schedules.cron.grammar import Dialect

__all__ = ["Cron", "Dialect"]
