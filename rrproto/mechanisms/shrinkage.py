"""From unbiased shares to `adjusted` ones: non-negative, summing to 1, and with less error."""

import numpy as np

from rrproto.mechanisms.intervals import Floats

# With fewer cells there is too little to learn a prior from.
_MIN_CELLS = 50
# Everything below is in standard errors of a share that nobody holds.
_REACH = 30.0  # estimates above this are not shrunk
_FLOOR = -8.0
_BIN = 0.1
_PRIOR_GRID = np.concatenate([[0], np.geomspace(0.004, 0.4, 12), np.arange(0.6, _REACH + 10, 0.3)])
_EM_STEPS = 200
# Cells' worth of a smooth prior. It keeps the fit from collapsing onto lone estimates.
_SMOOTHING = 10.0


def project(shares: Floats) -> Floats:
    """Return the nearest point of the simplex, which is never further from the truth."""
    descending = np.sort(shares)[::-1]
    excess = (np.cumsum(descending) - 1) / np.arange(1, len(shares) + 1)
    projected: Floats = np.maximum(shares - excess.max(), 0)
    return projected / projected.sum()


def shrink(shares: Floats, variance: float, slope: float) -> Floats:
    """Return each share's posterior mean under a prior that is fitted to all of them.

    The estimate of a true share f is taken to be normal, with variance `variance + slope * f`.
    """
    from scipy.optimize import brentq

    if len(shares) < _MIN_CELLS:
        return project(shares)
    unit = np.sqrt(variance)
    scores = shares / unit
    centres = np.arange(_FLOOR, _REACH + _BIN / 2, _BIN)
    means = _posterior_means(scores, centres, max(slope, 0) / unit)

    def shrunk(shift: float) -> Floats:
        moved = scores + shift
        # Past either end, go on with slope 1 so that any total can be reached.
        beyond = moved - np.clip(moved, centres[0], centres[-1])
        return np.maximum(np.interp(moved, centres, means) + beyond, 0) * unit

    # One shift of every estimate brings the sum to 1. It moves the uncertain shares most, where
    # rescaling would move the large ones, which are known best.
    span = np.abs(scores).max() + 1 / unit + 2 * _PRIOR_GRID[-1]
    adjusted = shrunk(brentq(lambda shift: shrunk(shift).sum() - 1, -span, span, xtol=1e-9))
    return adjusted / adjusted.sum()


def _posterior_means(scores: Floats, centres: Floats, slope: float) -> Floats:
    """Fit a mixture on the grid by expectation-maximization, and evaluate it at `centres`."""
    bins = np.rint((np.maximum(scores[scores < _REACH], _FLOOR) - _FLOOR) / _BIN).astype(np.int64)
    counts = np.bincount(bins, minlength=len(centres))
    variances = 1 + slope * _PRIOR_GRID
    likelihood = np.exp(-((centres[:, None] - _PRIOR_GRID) ** 2) / (2 * variances))
    likelihood /= np.sqrt(variances)
    seen, counts = likelihood[counts > 0], counts[counts > 0]
    smooth = np.gradient(_PRIOR_GRID) / (_PRIOR_GRID + 0.1)
    smooth /= smooth.sum()
    prior = smooth
    for _ in range(_EM_STEPS):
        prior = prior * ((counts / (seen @ prior)) @ seen) + _SMOOTHING * smooth
    means: Floats = (likelihood @ (prior * _PRIOR_GRID)) / (likelihood @ prior)
    return means
