"""A small shop on SQLite, with the usual Spring patterns."""
