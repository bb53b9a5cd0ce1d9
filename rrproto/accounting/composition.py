"""Composition of a fixed schedule of sub-batches, through privacy loss distributions.

Delta is convex in e^ε, so chords between upper bounds on it lie above it. The chords are the
curve of a pair of laws that dominates every pair of neighbours (pessimistic "connect the dots", as
in Google's dp-accounting), and the losses of such pairs add up.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rrproto.accounting.curves import Curve, frequencies_for
from rrproto.accounting.search import LEAST_DELTA, least_epsilon
from rrproto.accounting.sums import ROUNDING, Floats, Sum, Term

# A dot gains neighbours while it lies this far under their chord: as a share of its own delta,
# which matters for few rounds, or of the area under the curve, which matters for many.
_GAP_ALLOWED = 0.04
_AREA_ALLOWED = 4e-5
_MAX_DOTS = 500


@dataclass(frozen=True)
class Losses:
    """A symmetric privacy loss distribution, by its positive half."""

    values: Floats  # increasing
    # The other neighbour's chance of each loss, which is also this one's chance of its negative.
    mirrored: Floats
    infinite: float

    @property
    def masses(self) -> Floats:
        return self.mirrored * np.exp(self.values)

    def term(self, copies: int) -> Term:
        """Return the finite losses."""
        at_zero = max(0.0, 1 - math.fsum([self.infinite, *self.masses, *self.mirrored]))
        values = np.concatenate([-self.values, [0.0], self.values])
        weights = np.concatenate([self.mirrored, [at_zero + 4 * ROUNDING], self.masses])
        return Term(values, weights, copies)


def composed_epsilon(curves: Mapping[Curve, int], delta: float) -> float:
    """Return the epsilon of so many copies of each curve together, which may be infinite."""
    if sum(curve.exposed * copies for curve, copies in curves.items()) > delta * 0.99:
        return math.inf
    count = sum(curves.values())
    enough = math.fsum(curve.largest_loss * copies for curve, copies in curves.items())
    if count == 1:
        (curve,) = curves
        return least_epsilon(lambda epsilon: curve.deltas(np.array([epsilon]))[0], delta, enough)
    parts = [(losses(curve, delta / count), copies) for curve, copies in curves.items()]
    finite_delta = delta * (1 - 1e-9) - sum(part.infinite * copies for part, copies in parts)
    terms = [part.term(copies) for part, copies in parts if len(part.values)]
    if not terms:
        return least_epsilon(lambda _: 0.0, delta, enough)
    total = Sum(terms, 1, frequencies_for(min(curve.effort for curve in curves)))
    epsilon = enough
    near = min(enough, total.rough_threshold(finite_delta))
    for _ in range(2):  # the first pass finds the place where the second must be tight
        near = epsilon = least_epsilon(total.expand(near).at, finite_delta, epsilon)
    return epsilon


@lru_cache(maxsize=512)
def losses(curve: Curve, delta: float) -> Losses:
    """Return losses that dominate the curve, and follow it closely down to `delta`."""
    epsilons, deltas = _dots(curve, delta)
    last = int(np.argmax(deltas <= curve.exposed + delta * 1e-4))
    epsilons = epsilons[: last + 1]
    # The margin covers rounding in the slopes below.
    deltas = np.minimum(deltas[: last + 1] * (1 + 1e-12), 1)
    # Each dot has a mirror image at −ε. Their chord bounds δ(0), and keeps the masses within 1.
    deltas[0] = (deltas + (1 - deltas) * np.tanh(epsilons / 2)).min() * (1 + 4 * ROUNDING)
    corners, slopes = _lower_hull(np.expm1(epsilons), deltas)
    return Losses(epsilons[corners], np.diff(slopes, append=0.0), float(deltas[-1]))


def _dots(curve: Curve, delta: float) -> tuple[Floats, Floats]:
    """Evaluate the curve from 0 to its largest loss, most densely where it bends."""
    epsilons = np.linspace(0, curve.largest_loss, 5)
    deltas = curve.deltas(epsilons)
    while len(epsilons) < _MAX_DOTS * math.sqrt(curve.effort):
        growths = np.expm1(epsilons)
        chords = (
            deltas[:-2] * (growths[2:] - growths[1:-1])
            + deltas[2:] * (growths[1:-1] - growths[:-2])
        ) / (growths[2:] - growths[:-2])
        gaps = (chords - deltas[1:-1]) * curve.effort
        areas = gaps * (epsilons[2:] - epsilons[:-2]) * math.sqrt(curve.effort)
        bent = gaps > _GAP_ALLOWED * (deltas[1:-1] + delta / 10)
        bent |= areas > _AREA_ALLOWED * np.trapezoid(deltas, epsilons) + LEAST_DELTA
        split = np.append(bent, False) | np.append(False, bent)
        split &= deltas[:-1] > curve.exposed + delta * 1e-4
        split &= np.diff(epsilons) > 1e-4 * epsilons[1:] + 1e-9 * curve.largest_loss
        if not split.any():
            break
        places = np.flatnonzero(split) + 1
        middles = (epsilons[places - 1] + epsilons[places]) / 2
        epsilons = np.insert(epsilons, places, middles)
        deltas = np.insert(deltas, places, curve.deltas(middles))
    return epsilons, deltas


def _lower_hull(xs: Floats, ys: Floats) -> tuple[list[int], list[float]]:
    """Return the lower convex hull's corners after the first, and the slope that leads to each."""
    corners = [0]
    slopes: list[float] = []
    for index in range(1, len(xs)):
        while True:
            slope = (ys[index] - ys[corners[-1]]) / (xs[index] - xs[corners[-1]])
            if not slopes or slope > slopes[-1]:
                break
            corners.pop()
            slopes.pop()
        corners.append(index)
        slopes.append(slope)
    return corners[1:], slopes
