"""Generates the reference from the source, and prepares the site. `make docs` runs it."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
