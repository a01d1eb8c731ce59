"""Makes a job from its fields as a person typed them, on the command line or in a form."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from apexq import Job
from apexq.jobs.registry import Definition


def build_job(definition: Definition, typed: Mapping[str, str]) -> Job:
    fields = definition.model.model_fields
    types = {
        key: info.rebuild_annotation()
        for name, info in fields.items()
        for key in (name, info.alias)
    }
    return definition.build(
        {name: _value(text, types.get(name, Any)) for name, text in typed.items()}
    )


def _value(text: str, annotation: Any) -> object:
    """The text itself if the field takes it, so that 007 and 1.10 keep their form; else JSON."""
    if annotation not in (Any, object):
        with suppress(ValueError, TypeError):
            TypeAdapter(annotation).validate_python(text)
            return text
    with suppress(ValueError):
        return from_json(text)
    return text
