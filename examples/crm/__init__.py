"""A small CRM on SQLite, with the usual Apex patterns."""
