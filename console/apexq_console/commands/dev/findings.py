"""A process that imports the app for `apexq dev`, and reports what that needs to know."""

import functools
import os
import sys
import traceback
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import click
from pydantic import BaseModel

from apexq import ApexqError, App, NotFound
from apexq.errors import UpgradePending
from apexq.store.local_server import is_listening
from apexq_console import loading
from apexq_console.commands.output import inert

REFUSED = 78  # the exit status after one of apexq's own errors


class Findings(BaseModel):
    name: str
    address: str  # without any password
    port_to_serve: int | None  # if the app expects a Redis on this machine, and none answers
    queues: list[str]  # Celery's names for those that were asked about
    paths: list[Path]  # the settings' files, and the folders that code is imported from


def read_findings(path: Path) -> Findings | None:
    """None if the process wrote none, as when the app calls sys.exit()."""
    if not path.exists():
        return None
    findings = Findings.model_validate_json(path.read_bytes())
    path.unlink()
    return findings


def _examine(app: App, queues: list[str]) -> Findings:
    app.timetable.declarations(app.settings, app.config)
    address, known = app.address, app.registry.queues
    queues = [each.removeprefix(f"{app.name}.") for each in queues]
    if unknown := [each for each in queues if each not in known]:
        raise NotFound(f"--threads names {unknown[0]!r}; expected one of: {', '.join(known)}.")
    is_missing = address.is_loopback and not (address.password or is_listening(*address.hosts[0]))
    if not is_missing:
        with suppress(UpgradePending):  # the beat and the worker will see to that
            app.inspection.server()
    # An editable install may be found by an import hook, and so be missing from sys.path.
    packages = [each for name, each in list(sys.modules.items()) if "." not in name]
    folders = [path for each in packages for path in _folders_of(each)]
    return Findings(
        name=app.name,
        address=str(address),
        port_to_serve=address.hosts[0][1] if is_missing else None,
        queues=[f"{app.name}.{each}" for each in queues],
        paths=[*app.config.paths, *map(Path, [*sys.path, *folders])],
    )


def _folders_of(module: object) -> list[str]:
    return list(getattr(module, "__dict__", {}).get("__path__") or ())


def _print_from_the_users_code(error: Exception) -> None:
    def is_ours(frame: traceback.FrameSummary) -> bool:
        files = (__file__, loading.__file__, functools.__file__)
        return frame.filename in files or "importlib" in frame.filename

    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = dropwhile(is_ours, summary.stack)
    click.echo("".join(summary.format()), err=True, nl=False)


def _main(spec: str, findings_path: str, *queues: str) -> int:
    try:
        findings = _examine(loading.Target(spec).app, list(queues))
    except (ApexqError, click.ClickException) as error:
        click.echo(f"Error: {inert(str(error))}", err=True)
        return REFUSED
    except Exception as error:
        _print_from_the_users_code(error)
        return 1
    Path(findings_path).write_text(findings.model_dump_json(), encoding="utf-8")
    return 0


if __name__ == "__main__":
    status = _main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # a normal exit would wait for any thread that the app has started
