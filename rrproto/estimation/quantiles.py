"""Quantiles from a histogram, with 95% intervals that hold for any distribution inside a bin."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.histograms import Histogram
from rrproto.protocol.release import Z_95, Quantile
from rrproto.randomizing.mechanism import Floats

# How far a quantile that is read off a bin is from the true one, in widths of that bin: where the
# density is smooth, for each squared unit of its logarithm's curvature, and at most.
_SMOOTH_ERROR, _ROUGH_ERROR, _MOST_ERROR = 0.01, 0.04, 0.3
_TINY = 1e-12


def quantile_intervals(
    least: Floats, most: Floats, edges: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """Bound each level's quantile by two edges, or by infinity where it may lie outside them all.

    `least[i]` to `most[i]` is a 95% interval for the share of the numbers below `edges[i]`. At the
    last edge it is for those that are not above it.

    Each end passes edges from the outside in, and stops at the first that it cannot rule out. It
    is then wrong only if the first edge past the quantile is, so more edges add no risk.
    """
    ends = np.concatenate([[-math.inf], edges, [math.inf]])
    surely_below = np.searchsorted(np.maximum.accumulate(most), levels)
    not_surely_above = np.searchsorted(np.minimum.accumulate(least[::-1])[::-1], levels)
    return ends[surely_below], ends[not_surely_above + 1]


@dataclass(frozen=True)
class QuantileReader:
    """Reads some levels off one histogram, which has bins and people.

    A place is a number, or on a log scale its logarithm. Arrays have a row for each level.
    """

    histogram: Histogram
    levels: Floats
    log_scale: bool

    def entries(self, step: float, sampling: float | None) -> list[Quantile]:
        """List them for a release, with standard errors if `sampling` is as in `reaches`."""
        least, most = self.histogram.share_intervals(step)
        lows, highs = quantile_intervals(least, most, self.histogram.edges, self.levels)
        entries = quantile_entries(self.levels, self.estimates.clip(lows, highs), lows, highs)
        if sampling is not None:
            own, population = (
                sum(self.reaches(np.array([Z_95]), each)) / (2 * Z_95) for each in (0.0, sampling)
            )
            for row in np.flatnonzero(self._crossing[2]).tolist():
                entries[row]["stderr"] = float(np.ravel(own)[row])
                entries[row]["population_stderr"] = float(np.ravel(population)[row])
        return entries

    @cached_property
    def estimates(self) -> Floats:
        """One that lies outside the range counts as its end."""
        numbers: Floats = self._number(self._places)[:, 0]
        return numbers

    @property
    def nearest_edges(self) -> NDArray[np.int64]:
        bins, depth, _ = self._crossing
        nearest: NDArray[np.int64] = (bins + (depth > 0.5))[:, 0]
        return nearest

    def reaches(
        self, scores: Floats, sampling: float, *, rough: bool = False
    ) -> tuple[Floats, Floats]:
        """Return how far below and above each estimate so many standard errors reach.

        A share s of these people is `sampling * sqrt(s * (1 - s))` from the population's. The
        numbers are taken to be smooth inside a bin, unless `rough` and its neighbours deny that.
        """
        levels, shares = self.levels[:, None], self.histogram.shares
        variance = self.histogram.variance(levels).clip(0) / self.histogram.people**2
        band = scores[:, None] * np.sqrt(variance + levels * (1 - levels) * sampling**2)[:, None]
        # As in `quantile_intervals`, each end comes from the outside in.
        most = np.maximum.accumulate(shares + band, axis=-1)
        least = np.minimum.accumulate((shares - band)[..., ::-1], axis=-1)[..., ::-1]
        bins, depth, _ = self._crossing
        centres, stderrs = self._centres
        misread = self._roughness()[bins] if rough else _SMOOTH_ERROR
        misread = scores * misread * np.diff(self._axis)[bins]

        def reach(curve: Floats, sign: int) -> Floats:
            far_bins, far_depth, _ = self._cross(curve)
            by_shares = self._place(far_bins, far_depth, centres[far_bins]) - self._places
            moved = (centres[bins] + sign * scores * stderrs[bins]).clip(0, 1)
            by_centre = self._place(bins, depth, moved) - self._places
            distance = np.sqrt((sign * by_shares).clip(0) ** 2 + by_centre**2 + misread**2)
            end = self._places + sign * distance
            end = np.exp(end.clip(self._axis[0] - 1, self._axis[-1] + 1)) if self._in_logs else end
            found: Floats = np.abs(end - self.estimates[:, None])
            return found

        return reach(most, -1), reach(least, 1)

    @cached_property
    def _axis(self) -> Floats:
        return np.log(self.histogram.edges) if self._in_logs else self.histogram.edges

    @property
    def _in_logs(self) -> bool:
        """A group that only rounds from before a revision list may have an edge at 0."""
        return self.log_scale and bool(self.histogram.edges[0] > 0)

    @cached_property
    def _centres(self) -> tuple[Floats, Floats]:
        return self.histogram.centres()

    @cached_property
    def _crossing(self) -> tuple[NDArray[np.int64], Floats, NDArray[np.bool_]]:
        # Sorting mends a curve that noise has bent back, and never adds to its error
        # (Chernozhukov, Fernández-Val and Galichon 2009).
        return self._cross(np.tile(np.sort(self.histogram.shares), (len(self.levels), 1, 1)))

    @cached_property
    def _places(self) -> Floats:
        bins, depth, _ = self._crossing
        return self._place(bins, depth, self._centres[0][bins])

    def _number(self, places: Floats) -> Floats:
        edges = self.histogram.edges
        numbers = np.exp(places) if self._in_logs else places
        at_ends = [places <= self._axis[0], places >= self._axis[-1]]
        exact: Floats = np.select(at_ends, [edges[0], edges[-1]], numbers)
        return exact

    def _cross(self, curves: Floats) -> tuple[NDArray[np.int64], Floats, NDArray[np.bool_]]:
        """Say in which bin rising shares pass each level, how deep in it, and if in the range."""
        levels = self.levels[:, None]
        passed = (curves < levels[..., None]).sum(axis=-1)
        bins = (passed - 1).clip(0, curves.shape[-1] - 2)
        low, high = (np.take_along_axis(curves, bins[..., None] + k, -1)[..., 0] for k in (0, 1))
        depth = ((levels - low) / np.maximum(high - low, _TINY)).clip(0, 1)
        return bins, depth, passed == bins + 1

    def _place(self, bins: NDArray[np.int64], depth: Floats, centres: Floats) -> Floats:
        """Take a bin's density to rise or fall exponentially, so that it has the bin's mean."""
        low, high = self._axis[bins], self._axis[bins + 1]
        width = np.maximum(high - low, np.finfo(float).tiny)
        if self._in_logs:
            edges = self.histogram.edges
            centres = (np.log(edges[bins] + centres * np.diff(edges)[bins]) - low) / width
        # Cohen's (1991) approximation of the inverse Langevin function.
        lean = (2 * centres - 1).clip(_TINY - 1, 1 - _TINY)
        slope = 2 * lean * (3 - lean**2) / (1 - lean**2) - self._in_logs * width / 2
        fall = np.maximum(np.abs(slope), _TINY)
        from_top = np.where(slope > 0, 1 - depth, depth)
        far = -np.log1p(np.minimum(from_top, 1 - _TINY) * np.expm1(-fall)) / fall
        inside = low + np.where(slope > 0, 1 - far, far) * width
        places: Floats = np.select([depth <= 0, depth >= 1], [low, high], inside)
        return places

    def _roughness(self) -> Floats:
        """Say for each bin how wrong `_place` may be, by how it stands out from its neighbours."""
        shares = np.diff(self.histogram.shares).clip(_TINY)
        density = np.log(shares) - np.log(np.diff(self._axis).clip(np.finfo(float).tiny))
        curvature = np.diff(np.pad(density, 1, "edge"), 2)
        found: Floats = np.minimum(_SMOOTH_ERROR + _ROUGH_ERROR * curvature**2, _MOST_ERROR)
        return found


def quantile_entries(
    levels: Floats, estimates: Floats, lows: Floats, highs: Floats
) -> list[Quantile]:
    entries: list[Quantile] = []
    for level, estimate, *ends in np.array([levels, estimates, lows, highs]).T.tolist():
        low, high = (end if math.isfinite(end) else None for end in ends)
        entries.append({"level": level, "estimate": estimate, "low": low, "high": high})
    return entries


def unknown_quantiles(levels: Floats, stand_in: float) -> list[Quantile]:
    """List those of a group in which the reports show nobody."""
    return [
        {"level": level, "estimate": stand_in, "low": None, "high": None, "unsupported": True}
        for level in levels.tolist()
    ]
