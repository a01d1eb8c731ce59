"""A small shop on FastAPI and SQLAlchemy. See README.md."""
