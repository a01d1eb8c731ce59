import dataclasses
from typing import Annotated, Generic, NamedTuple, NewType, TypeVar

import pytest
from pydantic import AliasChoices, BaseModel, Field, JsonValue, RootModel
from typing_extensions import TypeAliasType, TypedDict

from apexq import InvalidJob, Queueable
from apexq.jobs.hidden import HIDDEN, Hidden, Secrets
from apexq_workers.steps.secrets import without

T = TypeVar("T")
Secret = Annotated[str, Field(repr=False)]


class Tree(BaseModel):
    key: str = Field(repr=False, validation_alias=AliasChoices("k", "Key"))
    branches: "list[Tree]"


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    a: Secret
    b: str = dataclasses.field(repr=False)
    c: str = Field(repr=False)


class Row(TypedDict):
    key: Secret
    other: JsonValue


class Pair(NamedTuple):
    name: str
    key: Secret


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (Tree | None, {"branches": [{"Key": 1}]}, {"branches": [{"Key": HIDDEN}]}),
        (
            Box[Row],
            {"item": {"key": 1, "other": 2}, "a": 3, "b": 4, "c": 5},
            {"item": {"key": HIDDEN, "other": 2}, **dict.fromkeys("abc", HIDDEN)},
        ),
        (
            dict[str, TypeAliasType("Rows", list[Row])],
            {"x": [{"key": 1}]},
            {"x": [{"key": HIDDEN}]},
        ),
        (Pair, ["name", "key"], HIDDEN),
        (list[Secret] | None, ["key"], HIDDEN),
        (RootModel[Secret], "key", HIDDEN),
        (NewType("Key", Secret), "key", HIDDEN),
        (dict[str, JsonValue | BaseModel], {"key": 1}, {"key": 1}),
    ],
)
def test_a_hidden_field_is_found_in_any_type(annotation, value, shown):
    assert Hidden.of(annotation).mask(value) == shown


def test_text_loses_a_value_however_it_is_quoted_unless_that_is_short():
    values = {"key": ["a b/c\né", b"\x00bytes", 12345678, "short"]}
    secrets = Secrets({"key"}, Hidden.of(Row).texts_in(values))
    text = f"{values['key']} ?key=a+b%2Fc%0A%C3%A9"
    assert secrets.scrub(text) == "['[hidden]', b'[hidden]', [hidden], 'short'] ?key=[hidden]"
    assert secrets.scrub('{"key":"a b/c\\né"}') == '{"key":"[hidden]"}'


def test_an_error_is_copied_only_if_it_or_a_cause_quotes_a_secret():
    secrets, error, cause = Secrets({"key"}, {"s3cret"}), OSError("plain"), KeyError("plain")
    error.__cause__, cause.__context__ = cause, error
    assert without(secrets, error) is error
    cause.add_note("with s3cret")
    copy = without(secrets, error)
    assert (repr(copy), copy.__cause__.__notes__) == ("OSError('plain')", ["with [hidden]"])
    assert cause.__notes__ == ["with s3cret"]


def test_a_tenant_field_cannot_be_hidden(app):
    class Sync(Queueable):
        org: Secret

        def execute(self, ctx): ...

    def sync(org: Secret): ...

    for register, job in [(app.job, Sync), (app.future, sync)]:
        with pytest.raises(InvalidJob, match="hides with repr=False"):
            register(tenant_field="org")(job)
