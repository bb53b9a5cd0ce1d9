"""From unbiased shares to `adjusted` ones: non-negative, summing to 1, and with less error."""

from functools import cache

import numpy as np

from rrproto.randomizing.mechanism import Floats

# With fewer estimates near zero, fitting a prior costs about as much as it gains.
_MIN_CELLS = 50
# Everything below is in standard errors of a share that nobody holds.
_NEAR_ZERO = 3.0
_REACH = 30.0  # estimates above this are not shrunk
_FLOOR = -8.0
_BIN = 0.1
_PRIOR_GRID = np.concatenate([[0], np.geomspace(0.004, 0.4, 12), np.arange(0.6, _REACH + 10, 0.3)])
_EM_STEPS = 200
# Cells' worth of a smooth prior. It keeps the fit from collapsing onto lone estimates.
_SMOOTHING = 30.0


def normalised(weights: Floats) -> Floats:
    """Scale each row to sum to 1. A row of zeros becomes uniform."""
    filled = np.where(weights.any(axis=-1, keepdims=True), weights, 1)
    scaled: Floats = filled / filled.sum(axis=-1, keepdims=True)
    return scaled


def project(shares: Floats) -> Floats:
    """Return the nearest point of the simplex, which is never further from the truth."""
    descending = np.sort(shares)[::-1]
    excess = (np.cumsum(descending) - 1) / np.arange(1, len(shares) + 1)
    projected: Floats = np.maximum(shares - excess.max(), 0)
    return normalised(projected)


def shrink(shares: Floats, variance: float, slope: float) -> Floats:
    """Return each share's posterior mean under a prior that is fitted to all of them.

    The estimate of a true share f is taken to be normal, with variance `variance + slope * f`.
    """
    unit = np.sqrt(variance)
    scores = shares / unit
    if np.count_nonzero(scores < _NEAR_ZERO) < _MIN_CELLS:
        return project(shares)
    from scipy.optimize import brentq  # slow to import, and most releases never get here

    centres = np.arange(_FLOOR, _REACH + _BIN / 2, _BIN)
    means = _posterior_means(scores, centres, max(slope, 0) / unit)

    def shrunk(moved: Floats) -> Floats:
        # Past either end, go on with slope 1 so that any total can be reached.
        beyond = moved - np.clip(moved, centres[0], centres[-1])
        found: Floats = np.maximum(np.interp(moved, centres, means) + beyond, 0) * unit
        return found

    # One shift of every estimate brings the sum to 1. It moves the uncertain shares most, where
    # rescaling would move the large ones, which are known best.
    span = np.abs(scores).max() + 1 / unit + 2 * _PRIOR_GRID[-1]
    distinct, repeats = np.unique(scores, return_counts=True)
    shift = brentq(lambda shift: float(shrunk(distinct + shift) @ repeats) - 1, -span, span)
    return normalised(shrunk(scores + shift))


@cache
def _power_laws() -> Floats:
    """Return priors on the grid, one a row, with tails P(share > x) = (1 + x / scale)^-power."""
    scales, powers = np.meshgrid(np.geomspace(1e-6, 100, 57), np.geomspace(0.25, 4, 17))
    borders = np.concatenate([[0], (_PRIOR_GRID[1:] + _PRIOR_GRID[:-1]) / 2, _PRIOR_GRID[-1:]])
    masses = -np.diff((1 + borders / scales.reshape(-1, 1)) ** -powers.reshape(-1, 1))
    priors: Floats = masses / masses.sum(axis=1, keepdims=True)
    return priors


def _posterior_means(scores: Floats, centres: Floats, slope: float) -> Floats:
    """Fit a mixture on the grid by expectation-maximization, and evaluate it at `centres`."""
    bins = np.rint((np.maximum(scores[scores < _REACH], _FLOOR) - _FLOOR) / _BIN).astype(np.int64)
    counts = np.bincount(bins, minlength=len(centres))
    variances = 1 + slope * _PRIOR_GRID
    likelihood = np.exp(-((centres[:, None] - _PRIOR_GRID) ** 2) / (2 * variances))
    likelihood /= np.sqrt(variances)
    seen, counts = likelihood[counts > 0], counts[counts > 0]
    # Near zero the fit converges too slowly to forget its start, so start at the best power law.
    power_laws = _power_laws()
    prior = smooth = power_laws[np.argmax(np.log(power_laws @ seen.T) @ counts)]
    for _ in range(_EM_STEPS):
        prior = prior * ((counts / (seen @ prior)) @ seen) + _SMOOTHING * smooth
    means: Floats = (likelihood @ (prior * _PRIOR_GRID)) / (likelihood @ prior)
    return means
