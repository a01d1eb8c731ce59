"""The outbox and the receipts, for any database. Django and SQLAlchemy each supply an adapter."""
