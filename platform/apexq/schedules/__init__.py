"""When things fire: cron, intervals, and the schedules declared in code or settings."""
