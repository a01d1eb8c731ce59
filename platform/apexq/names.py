"""The rules for ids and names, which end up in keys, messages, logs and pages."""

import os
import re
from collections.abc import Sequence, Set
from uuid import UUID

from apexq.errors import InvalidJob

MOST_TAGS = 10
_IDENTIFIER = re.compile(r"\w[\w.-]{0,99}")
_JOB_ID = re.compile(r"\w[\w.:@=+-]{0,127}", re.ASCII)


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


def identifier(value: str, what: str) -> str:
    """The name of an app, a queue or a job."""
    if not (isinstance(value, str) and _IDENTIFIER.fullmatch(value)):
        raise InvalidJob(f"{what} is {value!r:.120}; expected 1 to 100 letters, digits, _ . or -.")
    return value


def as_identifier(text: str) -> str:
    return re.sub(r"[^\w.-]+|^\W", "_", label(text, "name"))[:100]


def any_id(value: str) -> str:
    """An id to look up."""
    return label(value, "A job's id")


def job_id(value: str) -> str:
    if not (isinstance(value, str) and _JOB_ID.fullmatch(value)) or value.startswith("trg_"):
        raise InvalidJob(
            f"job_id is {value!r:.150}; expected 1 to 128 ASCII letters, digits or _ . : @ = + -, "
            f"starting with a letter, a digit or _, but not with 'trg_'. Hash any other text."
        )
    return value


def label(value: str, what: str) -> str:
    """Free text that names something: a trigger, a unique key, a count."""
    if not (isinstance(value, str) and value.strip() and len(value) <= 255 and value.isprintable()):
        raise InvalidJob(f"{what} is {value!r:.80}; expected 1 to 255 printable characters.")
    return value


def tenant(value: object, what: str = "tenant") -> str:
    if isinstance(value, str):
        return label(str.__str__(value), what)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 10**254:
        return f"{value:d}"
    raise InvalidJob(f"{what} is {type(value).__name__}; expected text, an integer or a UUID.")


def tags(values: Sequence[str]) -> list[str]:
    if not isinstance(values, list | tuple | set | frozenset) or len(values) > MOST_TAGS:
        raise InvalidJob(
            f"tags is {values!r:.80}; expected a list of up to {MOST_TAGS} texts, such as "
            f"['import:march']."
        )
    checked = [label(each, "A tag").strip() for each in values]
    return sorted(checked) if isinstance(values, Set) else list(dict.fromkeys(checked))


def priority(value: int) -> int:
    return whole_number(value, "priority", -100, 100)


def whole_number(value: int, what: str, lowest: int, highest: int = 10**9) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        raise InvalidJob(
            f"{what} is {value!r}; expected a whole number from {lowest} to {highest:,}."
        )
    return value


def one_of(value: str, what: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidJob(f"{what} is {value!r}; expected one of {', '.join(map(repr, choices))}.")
    return value
