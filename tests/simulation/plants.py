"""Faults that are patched into the real code, to show that the simulation can fail."""

from tests.simulation.scheduler import Violation


class Plants(dict):
    """For each plant, the rule that it breaks, a seed, and the kind of schedule."""

    def __init__(self, usual_world):
        super().__init__()
        self._usual_world = usual_world

    def breaks(self, rule, search_from=0, world=None):
        """The search starts where it last succeeded, and goes on if schedules have changed."""

        def register(plant):
            self[plant] = rule, search_from, world or self._usual_world
            return plant

        return register

    def seed_that_finds(self, plant, stage):
        """Call it while the plant is in place."""
        rule, first, world = self[plant]
        for seed in range(first, first + 500):
            try:
                world.play(stage, seed)
            except Violation as violation:
                if str(violation) == rule:
                    return seed
        return None
