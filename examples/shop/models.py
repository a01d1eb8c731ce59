"""The shop's tables. `python -m shop.models` creates them, with apexq's own."""

import os
from datetime import date

from sqlalchemy import String, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from apexq.sqlalchemy import Database

Session = sessionmaker(create_engine(os.environ.get("SHOP_DB_URL", "sqlite:///shop.db")))


class Base(DeclarativeBase):
    type_annotation_map = {str: String(255)}
    id: Mapped[int] = mapped_column(primary_key=True)


class Product(Base):
    __tablename__ = "products"
    name: Mapped[str]
    stock: Mapped[int]
    is_reordered: Mapped[bool] = mapped_column(default=False)


class Order(Base):
    __tablename__ = "orders"
    email: Mapped[str]
    cents: Mapped[int]
    day: Mapped[date]


class Subscriber(Base):
    __tablename__ = "subscribers"
    monthly_cents: Mapped[int]


class Payment(Base):
    __tablename__ = "payments"
    reference: Mapped[str]
    cents: Mapped[int]


class Mail(Base):
    __tablename__ = "mails"
    recipient: Mapped[str]
    body: Mapped[str]
    is_sent: Mapped[bool] = mapped_column(default=False)


def create_tables() -> None:
    for metadata in (Base.metadata, Database.metadata):
        metadata.create_all(Session.kw["bind"])


if __name__ == "__main__":
    create_tables()
