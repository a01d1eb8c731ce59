"""Test your jobs on the real store, with a still clock and no workers."""

from apexq_testkit.context import make_context
from apexq_testkit.harness import EndlessChain, Harness
from apexq_testkit.replay import NotRepeatable

__all__ = ["EndlessChain", "Harness", "NotRepeatable", "make_context"]
