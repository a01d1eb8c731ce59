"""The app that the test processes load."""

from tests.support.sample_jobs import build

app, jobs = build()
celery = app.celery
