"""When things fire: cron expressions, intervals and backfills."""
