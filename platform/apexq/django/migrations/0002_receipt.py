from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("apexq", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=255)),
            ],
            options={"db_table": "apexq_receipts", "default_permissions": ()},
        )
    ]
