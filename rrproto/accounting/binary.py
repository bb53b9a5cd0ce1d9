"""The exact delta of shuffled binary randomized response, at its worst over the others' bits.

The batch shows only a count of ones: the protected client's bit plus noise, which is the flips
among the others who hold 0 less the flips among those who hold 1. The noise is log-concave, so
the best test is a threshold on the count, and each threshold gives one corner of the curve.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rrproto.accounting.randomizers import Sample
from rrproto.accounting.sums import Floats

# From this standard deviation of the noise, a transform is quicker than a convolution.
_WIDE = 20.0
_LEAST_MASS = 1e-45


class _Noise(NamedTuple):
    """The noise's law at increasing thresholds k, with a bound on each figure's error."""

    before: Floats  # P(noise = k − 1)
    at: Floats  # P(noise = k)
    beyond: Floats  # P(noise > k)
    point_error: Floats
    tail_error: Floats


class BinaryCurve:
    """Upper bounds on delta for one bit from each of `clients` clients."""

    def __init__(self, bit_epsilon: float, clients: int, blocks: int) -> None:
        self._flip = 1 / (1 + math.exp(bit_epsilon))
        self._signal = math.tanh(bit_epsilon / 2)
        # A block covers a range of how many others hold 1, by leaving out the clients whom the
        # range does not settle; their reports are noise that could be added afterwards. Flipping
        # every bit swaps the two neighbours, so the full range covers both orders.
        blocks = min(blocks, clients)
        edges = np.arange(blocks + 1) * clients // blocks
        ones, zeros = edges[:-1].astype(np.float64), (clients - edges[1:]).astype(np.float64)
        spread = math.sqrt((ones + zeros).min() * self._flip * (1 - self._flip))
        if spread < _WIDE:
            noises = _by_convolution(ones, zeros, self._flip)
        else:
            noises = _by_transform(ones, zeros, self._flip, spread)
        self._corners = [self._corners_of(noise) for noise in noises]

    def __call__(self, epsilons: Floats) -> Floats:
        # Delta is convex in e^ε, so a chord between corners lies above it.
        growths = np.expm1(epsilons)
        each = [np.interp(growths, *corners, left=1.0) for corners in self._corners]
        return np.asarray(np.max(each, axis=0))

    def _corners_of(self, noise: _Noise) -> tuple[Floats, Floats]:
        """Return values of e^ε − 1 and of delta, none below those of the true corners."""
        before, at, beyond, error, tail_error = noise
        most = self._growth(before + error, np.maximum(at - error, 0))
        least = self._growth(np.maximum(before - error, 0), at + error)
        deltas = self._signal * (at + error) - least * (self._flip * at + beyond)
        deltas += np.abs(least) * (self._flip * error + tail_error)
        # The true values increase with the threshold, so a later bound holds for earlier ones.
        return np.minimum.accumulate(most[::-1])[::-1], deltas

    def _growth(self, before: Floats, at: Floats) -> Floats:
        """Return the likelihood ratio of a count, less 1."""
        return self._signal * (before - at) / (self._flip * before + (1 - self._flip) * at)


class SampledBinaryCurve:
    """The same where each report is kept with some probability.

    Given that m reports are kept, they are a uniform subset, so δ(ε) ≤ (m/n)·δₘ(ε′) with
    e^ε′ − 1 = (e^ε − 1)·n/m (Balle, Barthe and Gaboardi 2018). Ever wider ranges cover m.
    Where the subset is known, ε′ = ε.
    """

    def __init__(self, bit_epsilon: float, clients: int, sample: Sample, blocks: int) -> None:
        rate = sample.rate
        # The factor m/n turns the law of m into `rate` times that of 1 + the others kept.
        mean = 1 + (clients - 1) * rate
        variance = (clients - 1) * rate * (1 - rate)
        self._ranges: list[tuple[float, BinaryCurve, float]] = []
        self._uncovered = rate
        for exponent in (3, 12, 35, 90):
            # Bernstein's inequality leaves at most e^-exponent on either side.
            reach = math.sqrt(2 * variance * exponent) + 2 * exponent / 3
            fewest = max(1, math.floor(mean - reach))
            most = min(clients, math.ceil(mean + reach))
            curve = BinaryCurve(bit_epsilon, fewest, blocks // 8 if self._ranges else blocks // 2)
            self._ranges.append((self._uncovered, curve, 1 if sample.known else clients / most))
            self._uncovered = 2 * rate * math.exp(-exponent)

    def __call__(self, epsilons: Floats) -> Floats:
        deltas = np.full(len(epsilons), self._uncovered)
        for weight, curve, dilution in self._ranges:
            deltas += weight * curve(np.log1p(np.expm1(epsilons) * dilution))
        return deltas


def _by_convolution(ones: Floats, zeros: Floats, flip: float) -> Iterator[_Noise]:
    for down, up in zip(_binomials(ones, flip), _binomials(zeros, flip), strict=True):
        masses = np.concatenate([[0.0], np.convolve(down[::-1], up), [0.0, 0.0]])
        before, at = masses[:-2], masses[1:-1]
        beyond = np.cumsum(masses[::-1])[::-1][2:]
        # Only positive numbers are added, so rounding is relative. The rest is the mass cut off.
        cut_off = 1e4 * _LEAST_MASS
        yield _Noise(before, at, beyond, 1e-9 * (before + at) + cut_off, 1e-9 * beyond + cut_off)


def _binomials(trials: Floats, flip: float) -> Iterator[Floats]:
    """Yield each binomial's masses, without the negligible ones at either end."""
    mean = trials.max() * flip
    # Bernstein's inequality leaves under e^-104 beyond this.
    flips = np.arange(min(trials.max(), math.ceil(mean + 15 * math.sqrt(mean) + 70)))
    for count in trials:
        possible = flips[: int(count)]
        steps = np.log((count - possible) / (possible + 1) * (flip / (1 - flip)))
        logs = np.cumsum(np.concatenate([[count * math.log1p(-flip)], steps]))
        yield np.exp(logs[logs > math.log(_LEAST_MASS)])


def _by_transform(ones: Floats, zeros: Floats, flip: float, spread: float) -> Iterator[_Noise]:
    """Invert the generating function at thresholds up to 12 standard deviations out.

    Each stretch of three standard deviations has its own tilt, so that errors stay relative.
    """
    from scipy.special import expm1, log1p

    centres = np.round((zeros - ones) * flip)[:, None]
    stride = math.ceil(spread / 40)
    # With this period and cut-off, aliasing and the frequencies left out stay under 10^-15 of the
    # terms' total size. The error allowed for rounding is far above that.
    period = math.ceil(40 * spread)
    frequencies = 2 * math.pi / period * np.arange(78)
    stretches = []
    for start in (0, 3, 6, 9):
        first = math.ceil(start * spread) if start else -3
        offsets = np.arange(first, math.ceil((start + 3) * spread), stride)
        z = (start + 1.5) / spread + 1j * frequencies
        logs = np.outer(zeros, log1p(flip * expm1(z))) + np.outer(ones, log1p(flip * expm1(-z)))
        terms = np.exp(logs - centres * z) * (2 / period)
        terms[:, 0] /= 2
        waves = np.exp(-np.outer(z, offsets))
        sizes = np.outer(np.abs(terms).sum(axis=1), np.abs(waves[0]))
        error = 1e-14 * (spread + 100) * (start + 3) * sizes
        figures = [((terms * shift) @ waves).real for shift in (np.exp(z), 1, 1 / expm1(z))]
        stretches.append([*figures, error, error / z[0].real])
    columns = [np.hstack(parts) for parts in zip(*stretches, strict=True)]
    return (_Noise(*row) for row in zip(*columns, strict=True))
