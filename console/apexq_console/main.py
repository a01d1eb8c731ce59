"""The command's entry point. A mistake gives one message and a non-zero status."""

import socket
from typing import Any

import click

from apexq import ApexqError, acting_as
from apexq_console.commands import (
    auditing,
    controlling,
    doctor,
    explaining,
    importing,
    limits,
    listing,
    restoring,
    run,
    services,
    showing,
    submitting,
    tables,
    tenants,
    watching,
)
from apexq_console.commands.dev import command as dev
from apexq_console.commands.output import inert
from apexq_console.loading import Target


class Command(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "-A" in args[1:-1]:  # people put it after the subcommand just as often
            at = args.index("-A")
            args = [*args[at : at + 2], *args[:at], *args[at + 2 :]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with acting_as(source=f"the command on {socket.gethostname()}"):
                return super().invoke(ctx)
        except ApexqError as error:
            raise click.ClickException(inert(str(error))) from None


@click.group(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-A",
    "--app",
    envvar="APEXQ_APP",
    metavar="MODULE[:NAME]",
    help="The module that has your App. The default is the variable APEXQ_APP.",
)
@click.version_option(package_name="apexq")
@click.pass_context
def main(ctx: click.Context, app: str | None) -> None:
    """Run and operate an apexq app."""
    ctx.obj = Target(app)


for module in (
    *(auditing, controlling, dev, doctor, explaining, importing, limits),
    *(listing, restoring, run, services, showing, submitting, tables, tenants, watching),
):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
