from functools import partial

import click

from tests.chaos.faults import FAULTS
from tests.chaos.mutations import MUTATIONS
from tests.chaos.run import SECONDS_BETWEEN_FAULTS, run, run_in_a_new_folder


@click.command()
@click.option("--seconds", type=click.IntRange(1, 3000), default=120)
@click.option("--seed", default=1)
@click.option("--fault", "faults", multiple=True, type=click.Choice(FAULTS), help="Only these.")
@click.option("--without", type=click.Choice(MUTATIONS), help="Take a guard out; this should fail.")
@click.option("--pause", default=SECONDS_BETWEEN_FAULTS, help="Seconds between faults, on average.")
def main(seconds, seed, faults, without, pause):
    """Run three beats, three workers and two producers under faults, and check the promises."""
    options = {"faults": faults or tuple(FAULTS), "mutation": without, "pause": pause}
    chaos = partial(run, seconds=seconds, seed=seed, **options)
    run_in_a_new_folder(chaos, f"{seconds} s of chaos with seed {seed}")


main()
