"""Runs many schedules and prints what they covered: `python -m tests.simulation.run --help`."""

import argparse
import gc
import time
from collections import Counter

from tests.simulation.stage import open_stage
from tests.simulation.standing import StandingWorld
from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(
        description="Simulate both services under faults. Odd seeds have standing tasks."
    )
    parser.add_argument("--schedules", type=int, default=1_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.schedules)
    covered = Counter()
    with open_stage() as stage:
        gc.freeze()  # or each collection walks every imported module
        for done, seed in enumerate(seeds, 1):
            covered += (StandingWorld if seed % 2 else World).play(stage, seed).covered
            if done % 500 == 0:
                print(f"{done:,} schedules passed", flush=True)
    for event, count in sorted(covered.items()):
        print(f"{count:>12,}  {event}")
    print(f"Seeds {seeds[0]} to {seeds[-1]} passed, in {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
