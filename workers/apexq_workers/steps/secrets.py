"""Takes the values of a step's hidden fields out of the errors and log lines that quote them."""

import logging
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from apexq import Job
from apexq.jobs.definitions import Definition
from apexq.jobs.hidden import Secrets
from apexq.jobs.values import json_of
from apexq.store.turns import Claim
from apexq_workers.steps.failures import printable, stand_in


class StepSecrets:
    """Only for a job that hides something. Nothing is read until there is something to report."""

    def __init__(self, definition: Definition, claim: Claim) -> None:
        self._definition, self._claim = definition, claim
        self.job: Job | None = None  # once it is loaded

    def now(self) -> Secrets:
        """The step may have changed its fields, as when it renews a token."""
        texts = self._as_claimed | self._definition.hidden_fields.texts_in(self.job)
        return Secrets(self._definition.hidden_names, texts)

    def result(self, as_json: str) -> Any:
        return self.now().scrub(self._definition.hidden_result.mask(from_json(as_json)))

    def scrub_record(self, record: logging.LogRecord) -> None:
        secrets = self.now()
        with suppress(Exception):  # logging itself reports a message that cannot be formatted
            message = record.getMessage()
            if (scrubbed := secrets.scrub(message)) != message:
                record.msg, record.args = scrubbed, ()
        if record.exc_info and (error := record.exc_info[1]):
            error = without(secrets, error)
            record.exc_info = type(error), error, record.exc_info[2]

    @cached_property
    def _as_claimed(self) -> set[str]:
        definition, claim, texts = self._definition, self._claim, set[str]()
        with suppress(ValueError):  # damaged JSON, for which the step is put back
            texts |= definition.hidden_fields.texts_in(json_of(claim.fields))
            texts |= definition.hidden_records.texts_in(json_of(claim.records or "[]"))
        return texts


def without(secrets: Secrets, error: BaseException) -> BaseException:
    """The error or, if it or one of its causes quotes a secret, a copy that does not.

    The job may still hold the original, so that is never changed.
    """
    errors = _linked_to(error := printable(error))
    texts = (text for each in errors for text in _texts_of(each))
    if all(secrets.scrub(text) == text for text in texts):
        return error
    copies: dict[int, BaseException] = {}

    def copy(original: BaseException) -> BaseException:
        if id(original) not in copies:
            new: BaseException
            if isinstance(original, BaseExceptionGroup):
                members = [copy(each) for each in original.exceptions]
                new = BaseExceptionGroup(secrets.scrub(original.message), members)
            else:
                new = stand_in(original, secrets.scrub(_texts_of(original)[0]))
            for note in _texts_of(original)[2:]:
                new.add_note(secrets.scrub(note))
            copies[id(original)] = new.with_traceback(original.__traceback__)
        return copies[id(original)]

    for each in errors:
        copy(each).__cause__ = None if each.__cause__ is None else copy(each.__cause__)
        copy(each).__context__ = None if each.__context__ is None else copy(each.__context__)
        copy(each).__suppress_context__ = each.__suppress_context__
    return copy(error)


def _linked_to(error: BaseException) -> list[BaseException]:
    found, seen = [error], {id(error)}
    for each in found:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for linked in (each.__cause__, each.__context__, *members):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                found.append(linked)
    return found


def _texts_of(error: BaseException) -> list[str]:
    """Its message, its repr, and then its notes."""
    try:
        return [str(error), repr(error), *map(str, getattr(error, "__notes__", ()))]
    except Exception:
        return ["<exception str() failed>", ""]
