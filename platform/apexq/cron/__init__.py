"""Cron expressions in Salesforce's and Spring's dialects."""

from apexq.cron.cron import Cron
from apexq.cron.grammar import Dialect

__all__ = ["Cron", "Dialect"]
