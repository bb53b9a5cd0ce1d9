"""The error and the coverage of intervals with decoys, for docs/decoys.md."""

import argparse
import math

from rrproto.planning.simulation import simulate
from tests.decoys.tasks import cases, population


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4_000)
    trials = parser.parse_args().trials
    for label, (terms, people) in cases().items():
        for found in simulate(terms, population(people), trials=trials):
            error, coverage = math.sqrt(found["mse"] or 0), found["coverage"] or 0
            print(
                f"{label:36} {people:6,} people  RMSE {error:<8.3g} coverage {coverage:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
