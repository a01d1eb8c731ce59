from datetime import datetime

from django.db import models


class Unsent(models.Model):
    """A job that was committed with its transaction, and that Redis may not have yet."""

    app: "models.CharField[str, str]" = models.CharField(max_length=255)
    call: "models.TextField[str, str]" = models.TextField()  # see databases/outbox.py
    created_at: "models.DateTimeField[datetime, datetime]" = models.DateTimeField(auto_now_add=True)

    objects: "models.Manager[Unsent]" = models.Manager()

    class Meta:
        db_table = "apexq_outbox"
        default_permissions = ()


class Receipt(models.Model):
    """Proof that a step's transaction has committed, until Redis knows that too."""

    id: "models.CharField[str, str]" = models.CharField(max_length=32, primary_key=True)
    app: "models.CharField[str, str]" = models.CharField(max_length=255)

    objects: "models.Manager[Receipt]" = models.Manager()

    class Meta:
        db_table = "apexq_receipts"
        default_permissions = ()
