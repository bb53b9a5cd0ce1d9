"""Exact draws from the operating system's generator."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError

# A weight w stands for the probability w / CERTAIN.
CERTAIN = 1 << 32


class Randomness:
    """Integer sampling without floating point or modulo bias.

    Nothing is kept between calls, so a fork repeats nothing.
    """

    def bytes(self, count: int) -> bytes:
        """Return `count` uniform bytes. Every other draw is made from these."""
        # Rule 2: the operating system's generator, with no state that a fork could copy.
        return os.urandom(count)

    def seeds(self, size: int, count: int) -> NDArray[np.uint8]:
        """Return `count` rows of `size` uniform bytes, read-only."""
        return np.frombuffer(self.bytes(count * size), dtype=np.uint8).reshape(count, size)

    def words(self, count: int) -> NDArray[np.uint32]:
        """Return `count` uniform 32-bit words, read-only."""
        return np.frombuffer(self.bytes(4 * count), dtype="<u4")

    def chance(self, weight: int | NDArray[np.int64], count: int) -> NDArray[np.bool_]:
        """Return `count` flags, each true with probability exactly `weight` / 2^32."""
        # Rule 3: a probability is an integer, and is sampled exactly.
        return self.words(count) < weight

    def below(self, bound: int, count: int) -> NDArray[np.int64]:
        """Return `count` uniform integers from 0 to `bound` - 1, for a bound up to 2^32."""
        if not 1 <= bound <= CERTAIN:
            raise InputError(f"a uniform draw needs a bound from 1 to 2^32, not {bound}")
        if bound == 1:
            return np.zeros(count, dtype=np.int64)
        # Words in the last, incomplete run of `bound` values would favour small results.
        limit = CERTAIN - CERTAIN % bound
        draws = self.words(count).astype(np.int64)
        rejected = np.flatnonzero(draws >= limit)
        while rejected.size:
            draws[rejected] = self.words(rejected.size)
            rejected = rejected[draws[rejected] >= limit]
        return draws % bound

    def by_weight(self, weights: Sequence[int], count: int) -> NDArray[np.int64]:
        """Return `count` positions in `weights`, each exactly as likely as its weight says.

        The weights are not negative, and their sum is from 1 to 2^63 - 1.
        """
        ends = np.cumsum(weights, dtype=np.int64)
        total = int(ends[-1])
        mask = (1 << (total - 1).bit_length()) - 1
        draws = np.zeros(count, dtype=np.int64)
        pending = np.arange(count)
        while pending.size:
            draws[pending] = np.frombuffer(self.bytes(8 * pending.size), dtype="<i8") & mask
            pending = pending[draws[pending] >= total]
        return np.searchsorted(ends, draws, side="right")


SYSTEM = Randomness()
