"""For programs that use SQLAlchemy. It needs the extra 'sqlalchemy'."""

try:
    from apexq.sqlalchemy.database import Database
except ModuleNotFoundError as error:
    error.add_note("Install apexq with its 'sqlalchemy' extra.")
    raise

__all__ = ["Database"]
