"""What the mechanisms share whose reports are decoded by counting."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.tally import Spread, SymmetricTally, Tally
from rrproto.mechanisms.base import Mechanism, Reports
from rrproto.mechanisms.laplace import TallyNoise
from rrproto.mechanisms.packing import unpack
from rrproto.randomness import SYSTEM, Randomness

# The most additions that decoding one report may take.
MAX_DECODING_STEPS = 4_096


class CountingMechanism(Mechanism):
    """A mechanism whose reports add up to a count for each of its cells."""

    # Whether each report adds 1 to exactly one count, as `publish_epsilon` requires.
    single_symbol: ClassVar[bool] = False

    @property
    @abstractmethod
    def cells(self) -> int:
        """How many counts there are."""

    @abstractmethod
    def at_epsilon(self, local_epsilon: float) -> Self:
        """Return the same shape with the largest local epsilon up to this one. It is cheap."""

    @abstractmethod
    def debias(
        self, counts: NDArray[np.int64], reports: int, contributors: float, noise_variance: float
    ) -> Tally:
        """Turn counts, each with added noise of this variance, into shares."""

    @abstractmethod
    def share_variance(self, groups: int, values: int, noise: float = 0.0) -> float:
        """Return what one report adds to the variance of one value's share in its group.

        The cells are `groups` equal runs, and the clients are spread evenly over the first
        `values` cells of each. `noise` is a count's added variance for each report.
        """

    def count(self, batches: Iterable[Reports]) -> NDArray[np.int64]:
        """Count the valid reports that support each cell."""
        counts = np.zeros(self.cells, dtype=np.int64)
        for reports in batches:
            np.add.at(counts, unpack(reports).astype(np.int64), 1)
        return counts

    def valid(self, reports: Reports) -> NDArray[np.bool_]:
        return unpack(reports) < self.cells

    def noise(self, publish_epsilon: float) -> TallyNoise:
        if not self.single_symbol:
            raise InputError(
                f"publish_epsilon does not work with mechanism {self.name}, whose reports each "
                "count for several values; use krr, matrix or window"
            )
        return TallyNoise(publish_epsilon)

    def tally_stream(
        self,
        batches: Iterable[Reports],
        reports: int,
        contributors: float,
        publish_epsilon: float | None = None,
        randomness: Randomness = SYSTEM,
    ) -> Tally:
        """Debias `reports` valid reports. With `publish_epsilon`, no exact count outlives this."""
        if publish_epsilon is None:
            return self.debias(self.count(batches), reports, contributors, 0.0)
        noise = self.noise(publish_epsilon)
        counts = self.count(batches) + noise.sample(self.cells, randomness)
        return self.debias(counts, reports, contributors, noise.variance)

    def tally(self, reports: Reports) -> Tally:
        """Debias an array that `randomize` gave. Raises InputError for any other."""
        if not (
            isinstance(reports, np.ndarray)
            and reports.dtype == np.uint8
            and reports.shape[1:] == (self.width,)
            and self.valid(reports).all()
        ):
            raise InputError(f"these are not reports of this {self.name} mechanism")
        return self.tally_stream([reports], len(reports), len(reports))


class Support(NamedTuple):
    """The chances that a report counts for given cells."""

    own: float  # the client's cell
    other: float  # one other cell
    own_and_other: float
    two_others: float

    @classmethod
    def independent(cls, own: float, other: float) -> "Support":
        return cls(own, other, own * other, other**2)

    @classmethod
    def subset(cls, own: float, size: int, among: int) -> "Support":
        """A uniform subset of `size` cells out of `among`, which holds the client's or not."""
        other = (size - own) / (among - 1)
        pairs = (size - 1) * (size - 2 * own) / ((among - 1) * max(among - 2, 1))
        return cls(own, other, own * (size - 1) / (among - 1), pairs)

    @property
    def signal(self) -> float:
        return self.own - self.other

    @property
    def spread(self) -> Spread:
        every = self.other - self.two_others
        own = self.own - self.signal**2 - 2 * self.own_and_other + self.two_others - every
        return Spread(every / self.signal**2, own / self.signal**2)


class SymmetricMechanism(CountingMechanism):
    """A mechanism whose counts treat all cells alike."""

    @property
    @abstractmethod
    def support(self) -> Support:
        """The realised chances that a report counts for given cells."""

    def debias(
        self, counts: NDArray[np.int64], reports: int, contributors: float, noise_variance: float
    ) -> SymmetricTally:
        # The shares are known to sum to 1. Centring the counts uses that, and stays unbiased.
        excess = (counts - counts.mean()) / (reports * self.support.signal) if reports else 0
        return SymmetricTally(
            shares=np.full(self.cells, 1 / self.cells) + excess,
            reports=reports,
            contributors=contributors,
            noise_variance=noise_variance,
            spread=self.support.spread,
            signal=self.support.signal,
        )

    def share_variance(self, groups: int, values: int, noise: float = 0.0) -> float:
        spread = self.support.spread.with_noise(noise, self.support.signal)
        return groups**2 * (1 - 1 / values) * (spread.every + spread.own / (groups * values))
