"""Local hashing by a random Toeplitz matrix over GF(2), decoded by one Walsh transform."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from rrproto.mechanisms.base import Reports
from rrproto.mechanisms.counting import MAX_DECODING_STEPS, Support, SymmetricMechanism
from rrproto.mechanisms.description import Randomizer, support_blanket
from rrproto.mechanisms.frequency.krr import window_offsets
from rrproto.mechanisms.frequency.scatter import scatter
from rrproto.mechanisms.packing import blocks, pack, spare_bits_clear, unpack
from rrproto.mechanisms.parameters import ScalarParameters, check_indices, check_range
from rrproto.mechanisms.weights import check_weight, largest_weight, realised_epsilon
from rrproto.protocol.limits import MAX_DOMAIN_SIZE
from rrproto.randomness import CERTAIN, SYSTEM, Randomness

MAX_HASH_BITS = (MAX_DECODING_STEPS - 1).bit_length()
MAX_INPUT_BITS = (MAX_DOMAIN_SIZE - 1).bit_length()
# Small domains are scattered over this many bits, so that their errors are nearly independent.
_LEAST_INPUT_BITS = 10
_ALIGNED_BITS = 4


@dataclass(frozen=True)
class LocalHashing(ScalarParameters, SymmetricMechanism):
    """Sends a fresh hash function and k-ary randomized response of the input's hash.

    Bit i of the hash is the parity of the input's bits under the seed shifted right by i.
    """

    name: ClassVar[str] = "hashing"

    domain_size: int
    input_bits: int
    hash_bits: int
    truth_weight: int

    def __post_init__(self) -> None:
        check_range("domain_size", self.domain_size, 2, MAX_DOMAIN_SIZE)
        least = (self.domain_size - 1).bit_length()
        check_range("input_bits", self.input_bits, least, MAX_INPUT_BITS)
        check_range("hash_bits", self.hash_bits, 1, MAX_HASH_BITS)
        check_weight(self.truth_weight, 1, self._hashes - 1)

    @classmethod
    def with_shape(cls, local_epsilon: float, domain_size: int, hash_bits: int) -> Self:
        input_bits = max((domain_size - 1).bit_length(), _LEAST_INPUT_BITS)
        weight = largest_weight(local_epsilon, 1, (1 << hash_bits) - 1)
        return cls(domain_size, input_bits, hash_bits, weight)

    def at_epsilon(self, local_epsilon: float) -> Self:
        return replace(self, truth_weight=largest_weight(local_epsilon, 1, self._hashes - 1))

    @property
    def _hashes(self) -> int:
        return 1 << self.hash_bits

    @property
    def _seed_bits(self) -> int:
        return self.input_bits + self.hash_bits - 1

    @property
    def cells(self) -> int:
        return self.domain_size

    @property
    def width(self) -> int:
        return (self._seed_bits + self.hash_bits + 7) // 8

    @property
    def local_epsilon(self) -> float:
        return realised_epsilon(self.truth_weight, 1, self._hashes - 1)

    @property
    def support(self) -> Support:
        return Support.independent(self.truth_weight / CERTAIN, 1 / self._hashes)

    def describe(self) -> Randomizer:
        return support_blanket(self.local_epsilon, self.support.other, self.support.two_others)

    def randomize(self, inputs: NDArray[Any], randomness: Randomness = SYSTEM) -> Reports:
        points = scatter(check_indices(inputs, self.domain_size), 1 << self.input_bits)
        seeds = randomness.below(1 << self._seed_bits, len(points))
        sent = window_offsets(self.truth_weight, 1, self._hashes, len(points), randomness)
        for bit in range(self.hash_bits):
            sent ^= (np.bitwise_count(seeds >> bit & points) & 1).astype(np.int64) << bit
        return pack(seeds << self.hash_bits | sent, self.width)

    def valid(self, reports: Reports) -> NDArray[np.bool_]:
        return spare_bits_clear(reports, self._seed_bits + self.hash_bits)

    def count(self, batches: Iterable[Reports]) -> NDArray[np.int64]:
        # [hash(x) = y] is the mean, over all sums r of the matrix's rows, of ±(-1)^(r·x), where
        # the sign is the parity of the same bits of y. So add up signs by r, and transform.
        spectrum = np.zeros(1 << self.input_bits, dtype=np.int64)
        for reports in batches:
            # One report adds at most 2^12 to an entry, so 32 bits hold a block's sums.
            for block in blocks(len(reports), 1, block_size=1 << 18):
                spectrum += self._spectrum(unpack(reports[block]).astype(np.int64))
        points = scatter(np.arange(self.domain_size), len(spectrum))
        return _walsh_transform(spectrum)[points] >> self.hash_bits

    def _spectrum(self, numbers: NDArray[np.int64]) -> NDArray[np.int32]:
        spectrum = np.zeros(1 << self.input_bits, dtype=np.int32)
        bits = np.arange(self.hash_bits)[:, None]
        for block in blocks(len(numbers), 1, block_size=1 << 13):
            rows = numbers[block] >> (self.hash_bits + bits) & (len(spectrum) - 1)
            # Each row carries its bit of y below it.
            rows = _echelon(rows << 1 | numbers[block] >> bits & 1, self.input_bits)
            rows, flips = rows >> 1, (1 - 2 * (rows & 1)).astype(np.int32)
            sums, signs = np.zeros_like(rows[0]), np.ones_like(flips[0])
            spectrum[0] += len(sums)
            # A Gray code reaches each sum of rows from the last by adding one row.
            for step in range(1, self._hashes):
                bit = (step & -step).bit_length() - 1
                sums ^= rows[bit]
                signs *= flips[bit]
                np.add.at(spectrum, sums, signs)
        return spectrum


def _echelon(rows: NDArray[np.int64], top_bit: int) -> NDArray[np.int64]:
    """Choose for each column another basis of its rows, in which the last rows own the top bits.

    Any basis gives the same sums. With this one nearly all reports work on the same part of the
    spectrum at the same time, and that part stays in the processor's cache.
    """
    for place in range(min(_ALIGNED_BITS, len(rows), top_bit)):
        pivot, bit = len(rows) - 1 - place, top_bit - place
        for row in rows[:pivot]:
            rows[pivot] ^= row * (~rows[pivot] >> bit & 1)
        chosen = rows[pivot].copy()
        rows ^= chosen * (rows >> bit & 1)
        rows[pivot] = chosen
    return rows


def _walsh_transform(values: NDArray[np.int64]) -> NDArray[np.int64]:
    for _ in range((len(values) - 1).bit_length()):
        even, odd = values[0::2], values[1::2]
        values = np.concatenate([even + odd, even - odd])
    return values
