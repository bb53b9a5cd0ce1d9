"""Upper bounds on the expected excess of a sum of independent terms over a threshold.

With S the sum and x the threshold, one batch needs E[max(0, S − x)], and composition needs
E[max(0, 1 − e^(x − S))]. Their Laplace transforms are 1/(z(z + pole)) for a pole of 0 and 1. Both
are inverted along the line through the saddle point, by the trapezoid rule, at a cost that does
not grow with the number of terms. Every approximation adds to the result:

- A little Gaussian noise is added to S, so that high frequencies die out. That can only raise a
  convex expectation (Jensen) or a delta (it composes one more mechanism).
- By Poisson summation the trapezoid rule gives the true value plus shifted copies of it, which
  are all positive.
- Bounds on the frequencies left out and on rounding are added.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

ROUNDING = sys.float_info.epsilon

# These five trade tightness for speed. No value of theirs makes a bound unsound.
_TILT_STEP = 1.07
_ALIAS_EXPONENT = 25.0  # shifted copies add about e^-25 of the Chernoff bound
_SHARPNESS = 100.0  # the sum's spread over that of the added noise, at first
_BLUR_ALLOWED = 3e-4  # roughly the relative cost in epsilon at which the noise is reduced
_CUTOFF = 6.0  # the highest frequency, times the noise's standard deviation


class Term(NamedTuple):
    """`copies` independent draws of one of `values`, whose `weights` are all above 0."""

    values: Floats
    weights: Floats
    copies: int

    def tilted(self, tilts: Floats) -> tuple[Floats, Floats]:
        """Return the log moment generating function and the tilted weights, a row for a tilt."""
        exponents = np.log(self.weights) + np.outer(tilts, self.values)
        peak = exponents.max(axis=1, keepdims=True)
        weights = np.exp(exponents - peak)
        total = weights.sum(axis=1, keepdims=True)
        return (peak + np.log(total))[:, 0], weights / total


@dataclass(frozen=True)
class Expansion:
    """A bound that holds at every threshold from 0 up, and is tight near one of them."""

    tilt: float
    log_scale: float
    frequencies: Floats
    coefficients: NDArray[np.complex128]
    error: float
    # Rounding in e^(−z·threshold) grows with the threshold, at most this fast.
    error_slope: float

    def at(self, threshold: float) -> float:
        waves = np.exp(-1j * threshold * self.frequencies)
        total = float((self.coefficients @ waves).real) + self.error + self.error_slope * threshold
        return math.exp(min(self.log_scale - self.tilt * threshold + math.log(total), 700.0))


class Sum:
    """A sum of independent terms, at least one of which can be above 0."""

    def __init__(self, terms: Sequence[Term], pole: Literal[0, 1], max_frequencies: int) -> None:
        self._terms = terms
        self._pole = pole
        self._max_frequencies = max_frequencies
        largest = max(float(term.values.max()) for term in terms)
        lowest = 1 / (30 * largest * sum(term.copies for term in terms))
        steps = math.log(1e5 / largest / lowest, _TILT_STEP)
        self._tilts = lowest * _TILT_STEP ** np.arange(steps)
        self._cumulants = np.sum(
            [term.copies * term.tilted(self._tilts)[0] for term in terms], axis=0
        )
        self._log_chernoff = self._cumulants - np.log(np.maximum(pole, math.e * self._tilts))

    def rough_log_bound(self) -> float:
        """Return the log of the Chernoff bound at a threshold of 0, before rounding."""
        return float(self._log_chernoff.min())

    def rough_threshold(self, target: float) -> float:
        """Return the threshold at which the Chernoff bound falls to `target`, before rounding."""
        return max(0.0, float(((self._log_chernoff - math.log(target)) / self._tilts).min()))

    def expand(self, threshold: float) -> Expansion:
        """Return an expansion that is tight near `threshold`."""
        tilt, period = self._contour(threshold)
        tilted = [self._tilt_term(term, tilt) for term in self._terms]
        spread = math.sqrt(sum(_variance(term) for _, term in tilted) + tilt**-2)
        most_noise = 10 / math.sqrt(tilt * (tilt + self._pole))  # more could overflow
        noise_per_period = _CUTOFF / (2 * math.pi * self._max_frequencies)
        period = min(period, most_noise / noise_per_period)
        least_noise = period * noise_per_period
        noise = min(spread / _SHARPNESS, most_noise)
        while True:
            noise = max(noise, least_noise)
            expansion = self._expansion(tilted, tilt, period, noise)
            if noise == least_noise:
                return expansion
            blur = self._blur(expansion, threshold, noise)
            if blur <= _BLUR_ALLOWED * (tilt * spread) ** 2:
                return expansion
            noise /= 5

    def _contour(self, threshold: float) -> tuple[float, float]:
        """Choose the tilt, and a period that leaves the shifted copies negligible."""
        tilts = self._tilts
        saddle = self._cumulants - tilts * threshold - np.log(tilts * (tilts + self._pole))
        best = int(np.clip(saddle.argmin(), 12, len(tilts) - 12))
        bounds = self._log_chernoff - tilts * threshold
        rise = np.maximum(bounds - bounds[best], 0) + _ALIAS_EXPONENT
        below = rise[:best] / (tilts[best] - tilts[:best])
        above = rise[best + 1 :] / (tilts[best + 1 :] - tilts[best])
        return float(tilts[best]), float(max(below.min(), above.min()))

    @staticmethod
    def _tilt_term(term: Term, tilt: float) -> tuple[float, Term]:
        cumulant, weights = term.tilted(np.array([tilt]))
        kept = weights[0] > 0
        return float(cumulant[0]), Term(term.values[kept], weights[0, kept], term.copies)

    def _expansion(
        self, tilted: Sequence[tuple[float, Term]], tilt: float, period: float, noise: float
    ) -> Expansion:
        step = 2 * math.pi / period
        side = math.ceil(math.sqrt(_CUTOFF / noise / step))
        frequencies = step * np.arange(side * side, dtype=np.float64)
        z = tilt + 1j * frequencies
        log_size, phase, drift, log_reach = np.zeros((4, len(z)))
        all_zero = 1.0
        # `drift` bounds the wave's rounding error as a share of e^log_reach.
        for cumulant, (values, weights, copies) in tilted:
            # Frequency number a·side + b splits in two, which saves most of the exponentials.
            coarse = np.exp(1j * np.outer(frequencies[::side], values)) * weights
            wave = (coarse @ np.exp(1j * np.outer(values, frequencies[:side]))).ravel()
            size = np.abs(wave)
            log_size += copies * np.log(size + 1e-300)
            phase += copies * np.angle(wave)
            exponent = abs(cumulant) + np.abs(z) * (weights @ np.abs(values))
            slip = ROUNDING * (16 + len(values) + 8 * exponent)
            # If a is within `slip` of b, then aⁿ is within n·slip·(|a| + slip)ⁿ⁻¹ of bⁿ.
            drift += copies * slip / (size + slip)
            log_reach += copies * np.log(size + slip)
            all_zero *= float(weights[values == 0].sum()) ** copies
        poles = z * (z + self._pole)
        kernel = np.exp(noise**2 * poles / 2) / poles * (step / math.pi)
        kernel[0] /= 2
        # A sum of zeros exceeds no threshold. Taking it out keeps the noise from lifting it.
        coefficients = (np.exp(log_size + 1j * phase) - all_zero) * kernel
        summing = ROUNDING * len(z)
        rounding = (np.exp(log_reach) * (drift + summing)) @ np.abs(kernel)
        rounding += all_zero * (drift[0] + summing) * np.abs(kernel).sum()
        last = frequencies[-1]
        # Beyond it the wave is at most 1, and the kernel falls faster than 1/frequency².
        left_out = math.exp(noise**2 * (poles[0].real - last**2) / 2) / (math.pi * last)
        log_scale = math.fsum(cumulant * term.copies for cumulant, term in tilted)
        error = float(rounding + left_out)
        slope = 2 * ROUNDING * float(np.abs(coefficients) @ np.abs(z))
        return Expansion(tilt, log_scale, frequencies, coefficients, error, slope)

    def _blur(self, expansion: Expansion, threshold: float, noise: float) -> float:
        """Return the relative rise that twice the noise would cause."""
        z = expansion.tilt + 1j * expansion.frequencies
        terms = expansion.coefficients * np.exp(-1j * threshold * expansion.frequencies)
        rise = terms @ (np.exp(1.5 * noise**2 * z * (z + self._pole)) - 1)
        return float(rise.real / (terms.sum().real + expansion.error))


def _variance(term: Term) -> float:
    deviations = term.values - term.weights @ term.values
    return term.copies * float(term.weights @ deviations**2)
