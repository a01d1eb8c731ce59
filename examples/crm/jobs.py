"""What workers and beats load: `apexq -A crm.jobs dev`."""

from crm import accounts, cases, leads, reports
from crm.app import app, celery

__all__ = ["accounts", "app", "cases", "celery", "leads", "reports"]
