import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import dateutil.tz
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from apexq import App, Batchable, InvalidJob, Queueable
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


class Patch(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    name: str | None = "anonymous"
    phone: str | None = None


class OpenPatch(Patch, extra="allow"):
    pass


class LoosePatch(BaseModel):
    name: str = None
    age: int = None


@dataclass(frozen=True)
class Window:
    ends: tuple[datetime, ...]
    marks: frozenset[datetime]
    patches: dict[datetime, Patch]


def arriving(value, annotation):
    """As a future's parameter, in the Harness's list, and as a batch's record."""
    own, arrived = App("crm"), []

    @own.future
    def take(given: annotation):
        arrived.append(given)

    @own.job
    class Takes(Batchable[annotation]):
        def start(self, ctx):
            return [value]

        def execute(self, ctx, scope):
            arrived.extend(scope)

    with Harness(own) as harness:
        job_id = take.enqueue(value)
        own.execute_batch(Takes())
        harness.drain()
        assert list(own.jobs.get(job_id).args) == ["given"]
        return [*arrived, *vars(harness.enqueued(take)[0]).values()]


@pytest.mark.parametrize(
    "patch", [Patch(phone=None), Patch(), LoosePatch(age=3), OpenPatch(a=1, b=2, c=3)]
)
def test_unset_fields_stay_unset(patch):
    for each in arriving(patch, type(patch)):
        assert (each, each.model_fields_set) == (patch, patch.model_fields_set)


def test_so_do_a_jobs_own():
    with Harness(app) as harness:
        app.enqueue(Everything(day=None))
        harness.drain()
    assert received.pop().model_dump(exclude_unset=True) == {"day": None}


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("day", [(10, 31), (3, 28), (7, 1)], ids=["repeated", "skipped", "plain"])
def test_a_datetime_keeps_its_zone_wherever_it_is(day, fold):
    moment = datetime(2027, *day, 2, 30, fold=fold, tzinfo=ZoneInfo("Europe/Paris"))
    for each in arriving(Window((moment,), frozenset([moment]), {moment: Patch()}), Window):
        for found in (*each.ends, *each.marks, *each.patches):
            assert (found.tzinfo, found.isoformat()) == (moment.tzinfo, moment.isoformat())
        assert not each.patches[moment].model_fields_set


def test_another_kind_of_zone_keeps_its_offset_in_the_repeated_hour():
    moment = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=dateutil.tz.gettz("Europe/Paris"))
    assert {each.isoformat() for each in arriving(moment, datetime)} == {moment.isoformat()}


def test_a_time_of_day_keeps_its_zone():
    opening = time(9, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert {each.tzinfo for each in arriving(opening, time)} == {opening.tzinfo}


@pytest.mark.parametrize("is_quoted", [True, *[False] * (sys.version_info >= (3, 14))])
def test_a_type_may_be_defined_later_and_is_named_if_it_never_is(tmp_path, monkeypatch, is_quoted):
    source = """
from apexq import App, Queueable
app = App("crm")

@app.future
def later(value: "Later") -> "Missing":
    return value.number

@app.future
def never(value: "Missing"): ...

@app.job
class Never(Queueable):
    value: "Missing"
    def execute(self, ctx): ...

from pydantic import BaseModel
class Later(BaseModel):
    number: int
"""
    name = f"forward_{is_quoted}"
    for word in [] if is_quoted else ["Later", "Missing"]:
        source = source.replace(f'"{word}"', word)
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__(name)
    with Harness(module.app) as harness:
        job_id = module.later.enqueue(module.Later(number=7))
        harness.drain()
        assert module.app.jobs.get(job_id).result == 7
        for make in (module.never.enqueue, module.Never):
            with pytest.raises(InvalidJob, match=r"type 'Missing'.*TYPE_CHECKING"):
                make(value=1)


def test_extra_fields_come_out_equal_or_are_refused():
    app, arrived = App("crm"), []
    in_paris = datetime(2027, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))

    @app.job
    class Loose(Queueable):
        model_config = ConfigDict(extra="allow")

        def execute(self, ctx):
            arrived.append(self.model_extra)

    @app.job
    class Dated(Loose):
        __pydantic_extra__: dict[str, datetime]

    with Harness(app) as harness:
        with pytest.raises(InvalidJob, match=r"due \(datetime\) would come back as str"):
            app.enqueue(Loose(due=in_paris))
        app.enqueue_many([Loose(colour="red"), Dated(due=in_paris)])
        harness.drain()
    assert arrived == [{"colour": "red"}, {"due": in_paris}]
    assert arrived[1]["due"].tzinfo == in_paris.tzinfo


@pytest.mark.parametrize(("kind", "good"), [(int, 7), (str, "null")])
def test_a_none_among_ids_fails_start_and_not_the_chunk_of_its_neighbours(kind, good):
    app = App("crm")

    @app.job
    class Export(Batchable[kind]):
        has_none: bool

        def start(self, ctx):
            return [good, None] if self.has_none else [good]

        def execute(self, ctx, scope):
            pass

    with Harness(app, raise_errors=False) as harness:
        clean, with_none = (app.enqueue(Export(has_none=each)) for each in (False, True))
        harness.drain()
        assert app.jobs.get(clean).ok
        [error] = app.jobs.errors(with_none)
        assert (error.phase, error.type) == ("start", "InvalidJob")
