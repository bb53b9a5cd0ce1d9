"""Marking the figures that the data cannot support. docs/questions.md says which they are."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rrproto.protocol.release import Interval, Quantile, ShareEstimate, VectorMean

_Entry = TypeVar("_Entry", bound=Interval | Quantile | ShareEstimate | VectorMean)


def marked(entries: Sequence[_Entry], supported: ArrayLike) -> list[_Entry]:
    """Mark entries in place. They come in equal runs, one for each flag of `supported`."""
    flags = np.ravel(supported)
    for position in np.flatnonzero(~flags.repeat(len(entries) // len(flags))).tolist():
        entries[position]["unsupported"] = True
    return list(entries)
