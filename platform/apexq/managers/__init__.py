"""`app.jobs`, `app.triggers` and `app.flex_queue`. They act at once, also in a step."""
