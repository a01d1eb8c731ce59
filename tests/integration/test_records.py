"""What a batch's `start` yields is what its chunks get."""

import gc
import itertools
import weakref
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Generic, TypeVar

import pytest
from pydantic import BaseModel, BeforeValidator, PlainSerializer, computed_field

from apexq import Batchable
from tests.integration.batching import run


@pytest.fixture
def trace():
    return []


def test_typed_records_arrive_typed_also_through_a_generic_base(app, harness):
    class Invoice(BaseModel):
        due: datetime
        amount: Decimal

    R = TypeVar("R")
    sent, received = [Invoice(due=datetime(2027, 1, 2, tzinfo=UTC), amount=Decimal("9.90"))], []

    class Collecting(Batchable[R], Generic[R]):
        def execute(self, ctx, scope):
            received.extend(scope)

    @app.job
    class Invoices(Collecting[Invoice]):
        async def start(self, ctx):
            for invoice in sent:
                yield invoice

    assert run(harness, Invoices()).ok
    assert received == sent


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (
            [{"due": datetime(2027, 1, 2, tzinfo=UTC)}],
            "[0]['due'] (datetime) would come back as str",
        ),
        (iter([{"ids": map(str, [1])}]), "[0]['ids'] (map) would come back as list"),
        ([object()], "Unable to serialize unknown type"),
        (None, "start returned NoneType"),
        ("abc", "start returned str"),
    ],
)
def test_records_that_would_not_come_back_equal_fail_start(app, harness, records, cause):
    @app.job
    class Untyped(Batchable):
        def start(self, ctx):
            return records

        def execute(self, ctx, scope): ...

    job = run(harness, Untyped())
    assert job.status == "Failed"
    assert cause in job.extended_status


def one_row_reused():
    row = {}
    for row["number"] in range(3):
        yield row


def one_list_shared():
    numbers = []
    for number in range(3):
        numbers.append(number)
        yield {"numbers": numbers}


async def one_row_reused_in_a_coroutine():
    for row in one_row_reused():
        yield row


@pytest.mark.parametrize("rows", [one_row_reused, one_list_shared, one_row_reused_in_a_coroutine])
def test_a_record_that_is_changed_after_it_was_yielded_fails_start(app, harness, rows):
    @app.job
    class Rows(Batchable[dict]):
        def start(self, ctx):
            return rows()

        def execute(self, ctx, scope): ...

    job = run(harness, Rows())
    assert job.status == "Failed"
    assert "Rows.start changed a dict after yielding it" in job.extended_status


def test_a_chunks_records_are_freed_without_the_garbage_collector(app, harness, request, trace):
    class Row(BaseModel):
        number: int

    @app.job(scope=1)
    class Rows(Batchable[Row]):
        def start(self, ctx):
            return [Row(number=number) for number in range(5)]

        def execute(self, ctx, scope):
            trace.append(weakref.ref(scope[0]))

    request.addfinalizer(gc.enable)
    gc.disable()
    assert run(harness, Rows()).ok
    assert [row() for row in trace] == [None] * 5


def test_a_computed_field_that_moves_on_is_no_change_to_a_record(app, harness, trace):
    class Stamped(BaseModel):
        @computed_field
        def age(self) -> int:
            return len(trace)

    @app.job
    class Stamps(Batchable[Stamped]):
        def start(self, ctx):
            yield Stamped()
            trace.append("later")

        def execute(self, ctx, scope): ...

    assert run(harness, Stamps()).ok


def test_one_record_may_be_yielded_twice_and_be_stored_differently_each_time(app, harness, trace):
    salts = itertools.count()
    salted = PlainSerializer(lambda text: f"{next(salts)}:{text}")

    class Secret(BaseModel):
        text: Annotated[str, salted, BeforeValidator(lambda text: text.rpartition(":")[2])]

    @app.job
    class Secrets(Batchable[Secret]):
        def start(self, ctx):
            yield from [Secret(text="same")] * 2

        def execute(self, ctx, scope):
            trace.extend(each.text for each in scope)

    assert run(harness, Secrets()).ok
    assert trace == ["same", "same"]
