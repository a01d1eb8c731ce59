from pathlib import Path

from apexq import App

app = App("crm", config=Path(__file__).with_name("apexq.toml"))
celery = app.celery
