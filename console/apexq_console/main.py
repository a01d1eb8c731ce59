"""The command's entry point. A mistake gives one message and a non-zero status."""

from typing import Any

import click

from apexq import ApexqError
from apexq_console.commands import controlling, dev, doctor, reading, services, submitting, watching
from apexq_console.commands.output import inert
from apexq_console.loading import Target


class Command(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ApexqError as error:
            raise click.ClickException(inert(str(error))) from None


@click.group(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-A", "--app", envvar="APEXQ_APP", metavar="MODULE[:NAME]", help="Your App.")
@click.version_option(package_name="apexq")
@click.pass_context
def main(ctx: click.Context, app: str | None) -> None:
    """Run and operate an apexq app."""
    ctx.obj = Target(app)


for module in (controlling, dev, doctor, reading, services, submitting, watching):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
