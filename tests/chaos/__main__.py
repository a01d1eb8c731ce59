from functools import partial

import click

from tests.chaos.faults import FAULTS
from tests.chaos.mutations import MUTATIONS
from tests.chaos.run import SECONDS_BETWEEN_FAULTS, run, run_in_a_new_folder
from tests.chaos.sharded import run_sharded


@click.command()
@click.option("--seconds", type=click.IntRange(1, 3000), default=120)
@click.option("--seed", default=1)
@click.option("--fault", "faults", multiple=True, type=click.Choice(FAULTS), help="Only these.")
@click.option("--without", type=click.Choice(MUTATIONS), help="Take a guard out; this should fail.")
@click.option("--pause", default=SECONDS_BETWEEN_FAULTS, help="Seconds between faults, on average.")
@click.option("--cluster", is_flag=True, help="On a Redis Cluster, with faults of its own.")
def main(seconds, seed, faults, without, pause, cluster):
    """Run three beats, three workers and two producers under faults, and check the promises."""
    chosen = {name: FAULTS[name] for name in faults or FAULTS}
    chaos = run_sharded if cluster else partial(run, faults=chosen, mutation=without, pause=pause)
    chaos = partial(chaos, seconds=seconds, seed=seed)
    run_in_a_new_folder(chaos, f"{seconds} s of chaos with seed {seed}")


main()
