"""Repeatable draws for simulations and tests. They protect nobody, and no party may import them."""

import numpy as np

from rrproto.randomness import Randomness


class SeededRandomness(Randomness):
    """Gives the same draws for the same seed."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def bytes(self, count: int) -> bytes:
        return self._generator.bytes(count)
