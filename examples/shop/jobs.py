"""What workers and beats load: `apexq -A shop.jobs dev`."""

from shop import billing, chores
from shop.app import app

__all__ = ["app", "billing", "chores"]
