"""Finds the user's App from `-A module[:name]`."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, ParamSpec

import click

from apexq import App
from apexq_console.hiding import hidden_fields

P = ParamSpec("P")


@dataclass
class Target:
    """Imports nothing until a command asks for the app."""

    spec: str | None

    def require_spec(self) -> str:
        if not self.spec:
            raise click.UsageError("Name your app with -A module[:name], or set APEXQ_APP.")
        return self.spec

    @functools.cached_property
    def app(self) -> App:
        module_name, _, attribute = self.require_spec().partition(":")
        module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
        if not all(module_name.split(".")):
            raise click.UsageError(
                f"-A is {self.spec!r}; expected a module in this folder or on the Python path, "
                f"such as crm.jobs."
            )
        sys.path.insert(0, str(Path.cwd()))
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if error.name and not f"{module_name}.".startswith(f"{error.name}."):
                raise  # the module is there, and one of its own imports is missing
            raise click.ClickException(
                f"There is no module {module_name!r} in {Path.cwd()} or on the Python path."
            ) from None

        apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
        if app := apps.get(attribute or (next(iter(apps)) if len(apps) == 1 else "app")):
            app.import_jobs()
            return app
        found = f"It has: {', '.join(apps)}." if apps else 'Make one with app = App("name").'
        raise click.ClickException(
            f"{module_name} has no App named {attribute or 'app'!r}. {found}"
        )


pass_target = click.make_pass_decorator(Target)


def pass_app(command: Callable[Concatenate[App, P], None]) -> Callable[P, None]:
    """The records that the command reads lack the values of hidden fields."""

    @functools.wraps(command)
    def hiding(app: App, /, *args: P.args, **kwargs: P.kwargs) -> None:
        with hidden_fields(app):
            command(app, *args, **kwargs)

    return pass_true_app(hiding)


def pass_true_app(command: Callable[Concatenate[App, P], None]) -> Callable[P, None]:
    """For a command that runs jobs or checks their fields, and prints none of their values."""

    @functools.wraps(command)
    def with_app(*args: P.args, **kwargs: P.kwargs) -> None:
        command(click.get_current_context().obj.app, *args, **kwargs)

    return with_app
