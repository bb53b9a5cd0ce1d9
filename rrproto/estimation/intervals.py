"""95% score intervals: every value that the reports do not reject, at its own variance."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rrproto.protocol.release import Z_95
from rrproto.randomizing.mechanism import Floats

LAPLACE_KURTOSIS = 3.0
# A Laplace variable needs 2.118 standard deviations for 95%, where a normal one needs 1.96.
_LAPLACE_TAIL = (2.118 / 1.96) ** 2

# Where only a few reports are noise, the error moves in whole steps and a plain score interval
# covers as little as 79%. This continuity correction, in steps, fades as the noise grows.
_CORRECTION = 0.53
_FADE = 0.08

# Noise alone passes this many standard errors about once in 700 times.
_STANDING_OUT = 3.0
# A normal and a Laplace variable pass these less than once in 100,000 times.
_BEYOND_DOUBT, _BEYOND_DOUBT_LAPLACE = 4.3, 7.7
_RATIOS_TRIED = 501


def tail_factor(kurtosis: float) -> float:
    """Return by how much to raise the variance of noise with this excess kurtosis, to cover 95%."""
    return 1 + (_LAPLACE_TAIL - 1) * min(max(kurtosis / LAPLACE_KURTOSIS, 0), 1)


def score_interval(
    part: Floats, whole: Floats, variance: Callable[[float], Floats], step: float | Floats
) -> tuple[Floats, Floats]:
    """Bound the ratio of two unbiased estimates, whose true value lies in [0, 1].

    `variance(t)` is that of `part - t * whole` if t is the true ratio, and is quadratic in t.
    `whole` is positive, and one report moves `part` by `step`. With a `whole` of 1 this is
    Wilson's construction, and otherwise Fieller's.
    """
    at_zero, at_half, at_one = variance(0.0), variance(0.5), variance(1.0)
    curve = 2 * (at_zero + at_one) - 4 * at_half
    ratio = np.clip(part / whole, 0, 1)
    at_ratio = at_zero + (at_one - at_zero) * ratio - curve * ratio * (1 - ratio)
    slack = continuity(step, _root(at_ratio))
    low = 1 - _upper_end(whole - part + slack, whole, at_one, at_zero, curve)
    return low, _upper_end(part + slack, whole, at_zero, at_one, curve)


def continuity(step: float | Floats, stderr: float | Floats) -> Floats:
    """Return what to add to each side of an interval whose error moves in whole steps."""
    return np.maximum(_CORRECTION * step - _FADE * stderr, 0)


def share_spread(share: float, people: float) -> float:
    """Return one person's variance in the population that so many people were drawn from."""
    # One more person with the value and one without (Agresti and Caffo 2000).
    adjusted = (min(max(share, 0), 1) * people + 1) / (people + 2)
    return adjusted * (1 - adjusted)


def stands_out(
    size: float | Floats, stderr_if_zero: float | Floats, step: float | Floats
) -> NDArray[np.bool_]:
    """Say whether an estimated size can be told from zero. One report moves it by `step`."""
    return np.greater(size, _least_standing_out(stderr_if_zero, step))


def _least_standing_out(stderr_if_zero: float | Floats, step: float | Floats) -> float | Floats:
    # A few stray reports have Poisson's long tail; this is Cornish and Fisher's term for it.
    return _STANDING_OUT * stderr_if_zero + (_STANDING_OUT**2 - 1) / 6 * step


def allow_for_luck(
    ends: tuple[float, float],
    part: float,
    whole: float,
    variance: Sequence[float],
    empty_variance: float,
    step: float,
) -> tuple[float, float]:
    """Widen a ratio's interval, so that it covers as often among the wholes that `stands_out`.

    Noise that lifts a whole into view is in its part too. Given that, `part - r * whole` is a
    truncated normal variable (Lee, Sun, Sun and Taylor 2016, theorem 5.2). `variance` has the
    coefficients of 1, r and r² in its variance, and `empty_variance` is that of the whole's noise.
    """
    from scipy.special import log_ndtr

    noise = max(empty_variance, 0) ** 0.5
    margin = max(whole - float(_least_standing_out(noise, step)), 0)
    if margin >= _BEYOND_DOUBT * noise:
        return ends
    ratios, (constant, slope, curve) = np.linspace(0, 1, _RATIOS_TRIED), variance
    stderr = np.sqrt(np.maximum(constant + ratios * (slope + ratios * curve), 1e-12))
    # How far the whole moves with one standard error of the difference.
    pull = ((empty_variance - slope - curve) / 2 - ratios * empty_variance) / stderr
    score = (part - ratios * whole) / stderr * np.sign(pull)
    least_score = score - margin / np.maximum(np.abs(pull), 1e-12)
    beyond = np.exp(log_ndtr(-score) - log_ndtr(-least_score))
    kept = ratios[(score > 0) & (beyond > 0.025)]
    return float(kept.min(initial=ends[0])), float(kept.max(initial=ends[1]))


def beyond_doubt(
    size: float, variance: float, noise_variance: float, kurtosis: float, step: float
) -> bool:
    """Like `stands_out`, but for an alarm that is tried on many questions every day.

    `variance` holds if the size is zero. `noise_variance` is its part that has this kurtosis.
    """
    heavy = min(max(kurtosis / LAPLACE_KURTOSIS, 0), 1) ** 0.5
    heavy *= noise_variance / variance if variance > 0 else 0
    errors = _BEYOND_DOUBT + (_BEYOND_DOUBT_LAPLACE - _BEYOND_DOUBT) * heavy
    return bool(size > errors * max(variance, 0) ** 0.5 + (_BEYOND_DOUBT**2 - 1) / 6 * step)


def _upper_end(
    part: Floats, whole: Floats, at_zero: Floats, at_one: Floats, curve: Floats
) -> Floats:
    """Solve t * whole - part = Z_95 * sqrt(variance(t)). Outside [0, 1] the variance is held."""
    below = (part + Z_95 * _root(at_zero)) / whole
    above = (part + Z_95 * _root(at_one)) / whole
    a = whole**2 - Z_95**2 * curve
    b = -2 * part * whole - Z_95**2 * (at_one - at_zero - curve)
    c = part**2 - Z_95**2 * at_zero
    discriminant = b**2 - 4 * a * c
    root = _root(discriminant)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Two forms of the same root, each free of cancellation on its side.
        inside = np.where(b > 0, -2 * c / (b + root), (root - b) / (2 * a))
    # Even if 0 is rejected, a larger ratio may not be, since its variance is larger.
    reached = (below > 0) | ((discriminant > 0) & (inside > 0) & (inside < 1))
    return np.where(above >= 1, above, np.where(reached, inside, below))


def _root(variance: Floats) -> Floats:
    return np.sqrt(np.maximum(variance, 0))
