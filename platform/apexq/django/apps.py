from django.apps import AppConfig
from django.conf import settings
from django.utils.module_loading import autodiscover_modules


class ApexqConfig(AppConfig):
    name = "apexq.django"
    label = "apexq"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        autodiscover_modules("jobs")
        backends = getattr(settings, "TASKS", {}).values()
        if any(each.get("BACKEND") == "apexq.django.tasks.Backend" for each in backends):
            autodiscover_modules("tasks")
