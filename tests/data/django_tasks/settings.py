SECRET_KEY = "for tests"
INSTALLED_APPS = ["apexq.django", "shelter"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
TASKS = {
    "default": {
        "BACKEND": "apexq.django.tasks.Backend",
        "QUEUES": ["default", "slow"],
        "OPTIONS": {"app": "shelter.app.app", "job": {"retries": 1, "retry_on": TimeoutError}},
    }
}
