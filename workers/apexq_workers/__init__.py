"""Runs steps on Celery workers: claim, run, commit, and the heartbeat that keeps leases."""
