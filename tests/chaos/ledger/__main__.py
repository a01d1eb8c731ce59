from functools import partial

import click

from tests.chaos.ledger.faults import FAULTS
from tests.chaos.ledger.run import run
from tests.chaos.run import run_in_a_new_folder


@click.command()
@click.argument("adapter", type=click.Choice(["sqlalchemy", "django"]))
@click.option("--faults", "count", type=click.IntRange(1, 5000), default=1000)
@click.option("--seed", default=1)
@click.option("--database", type=click.Choice(["postgres", "mariadb"]), default="postgres")
@click.option("--without-receipts", is_flag=True, help="This should fail.")
def main(adapter, count, seed, database, without_receipts):
    """Write a ledger under faults, and check that each entry is there exactly once."""
    mutation = "receipts" if without_receipts else None
    options = {"kind": database, "names": tuple(FAULTS), "mutation": mutation}
    chaos = partial(run, adapter=adapter, count=count, seed=seed, **options)
    run_in_a_new_folder(chaos, f"{count:,} faults with seed {seed}")


main()
