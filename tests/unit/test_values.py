from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from apexq import App, InvalidJob, Queueable
from apexq_testkit import Harness


class Line(BaseModel):
    unit_price: Decimal = Field(alias="unitPrice")
    tags: set[str]


class Row:
    """As an ORM would load it."""


app = App("crm")
received = []


@app.job
class Everything(Queueable):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    when: datetime | None = None
    day: date | None = None
    took: timedelta | None = None
    uuid: UUID | None = None
    lines: list[Line] = []
    raw: bytes = b""
    by_id: dict[int, tuple[float, str]] = {}
    untyped: Any = None
    secret: SecretStr | None = None
    row: Row | None = None

    def execute(self, ctx):
        received.append(self)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(
    st.builds(
        Everything,
        when=st.datetimes(timezones=st.none() | st.just(UTC)),
        day=st.dates(),
        took=st.timedeltas(timedelta(days=-999), timedelta(days=999)),
        uuid=st.uuids(),
        lines=st.lists(
            st.builds(Line, unitPrice=st.decimals(allow_nan=False, allow_infinity=False))
        ),
        raw=st.binary(),
        by_id=st.dictionaries(st.integers(), st.tuples(st.floats(allow_nan=False), st.text())),
        untyped=JSON | st.just(10**100),
    )
)
def test_what_goes_in_comes_out_equal(job):
    with Harness(app) as harness:
        app.enqueue(job)
        harness.drain()
    assert received.pop() == job


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"untyped": {"due": date(2027, 1, 2)}}, "untyped['due'] (date) would come back as str"),
        ({"untyped": (1, 2)}, "untyped (tuple) would come back as list"),
        ({"untyped": {1: "a"}}, "untyped (dict) would come back changed"),
        ({"untyped": float("nan")}, "untyped (float) would come back changed"),
        ({"untyped": "\udc80"}, "surrogates"),
        ({"secret": "hunter2"}, "secret (SecretStr) would come back changed"),
        ({"row": Row()}, "Unable to serialize unknown type"),
    ],
)
def test_what_would_not_is_refused_with_the_cause_and_the_fix(fields, cause):
    with Harness(app), pytest.raises(InvalidJob, match="pass its id") as refusal:
        app.enqueue(Everything(**fields))
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_an_unknown_field_is_refused_with_the_nearest():
    with pytest.raises(InvalidJob, match="Did you mean 'when'"):
        Everything(wehn=None)
