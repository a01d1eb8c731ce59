import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.faults import FAULTS
from tests.chaos.mutations import MUTATIONS
from tests.chaos.run import SECONDS_BETWEEN_FAULTS, run


@click.command()
@click.option("--seconds", type=click.IntRange(1, 3000), default=120)
@click.option("--seed", default=1)
@click.option("--fault", "faults", multiple=True, type=click.Choice(FAULTS), help="Only these.")
@click.option("--without", type=click.Choice(MUTATIONS), help="Take a guard out; this should fail.")
@click.option("--pause", default=SECONDS_BETWEEN_FAULTS, help="Seconds between faults, on average.")
def main(seconds, seed, faults, without, pause):
    """Run three beats, three workers and two producers under faults, and check the promises."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    directory = Path(tempfile.mkdtemp(prefix="apexq-chaos-"))
    click.echo(f"{seconds} s of chaos with seed {seed}, in {directory}")
    report = run(directory, seconds, seed, faults or tuple(FAULTS), without, pause)
    click.echo(report)
    if not report.passed:
        sys.exit(f"The logs and the journal are kept in {directory}")
    shutil.rmtree(directory)


main()
