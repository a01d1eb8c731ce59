"""Runs steps on Celery workers: the turn, the step, and the heartbeat that keeps leases."""
