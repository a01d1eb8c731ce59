import os
from pathlib import Path

from celery.schedules import crontab

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "config.urls"
INSTALLED_APPS = ["apexq.django", "tickets"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ, TIME_ZONE = True, "UTC"

if "PGDATABASE" in os.environ:  # libpq reads PGHOST and the rest
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
else:
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("HELPDESK_DB", BASE_DIR / "db.sqlite3"),
    }
DATABASES = {"default": {**database, "ATOMIC_REQUESTS": True}}

CELERY_BROKER_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379/0")
CELERY_BEAT_SCHEDULE = {
    "Monday's report": {
        "task": "tickets.tasks.send_mail",
        "args": ["The weekly report is ready."],
        "schedule": crontab(minute=0, hour=8, day_of_week="mon"),
    }
}
