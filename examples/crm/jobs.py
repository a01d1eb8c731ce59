"""What workers and beats load: `apexq -A crm.jobs dev`."""

from crm import cases
from crm.app import app, celery

__all__ = ["app", "cases", "celery"]
