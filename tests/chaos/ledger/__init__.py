"""Chaos for guarantee 8: jobs with no code against repeats write a ledger in a database."""
