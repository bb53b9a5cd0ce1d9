"""The figures of a funnel, and how a simulation scores them."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.group_sums import entries_of
from rrproto.estimation.groupings import Grouping
from rrproto.estimation.intervals import allow_for_luck, share_spread
from rrproto.estimation.questions.category import CellEstimator
from rrproto.estimation.scoring import Errors, QuestionAccuracy, ShareScore
from rrproto.estimation.shrinkage import normalised
from rrproto.estimation.tally import Cells, Tally
from rrproto.protocol.release import Conversion, Figures, ShareEstimate
from rrproto.protocol.unsupported import marked
from rrproto.questions.funnel import FunnelQuestion

_Entry = TypeVar("_Entry")


class FunnelEstimator(CellEstimator[FunnelQuestion]):
    """Gives the share who reached each step, and the conversion into each but the first."""

    def _figures(self, tally: Tally) -> Figures:
        steps, cells = self.question.steps, self.question.answer_cells

        def of_answers(grouping: Grouping) -> Figures:
            rows = self._grid(tally)[grouping.rows, :cells]
            # Entry k has each group's cells of those who came at least k steps.
            reached = [rows[:, :, k:].reshape(len(rows), -1) for k in range(cells)]
            supported = self._supported(tally, grouping, cells)
            adjusted = normalised(tally.adjusted[rows].sum(axis=1))
            shares = (
                _shares(tally, step, reached[k], reached[0], adjusted[:, k:].sum(axis=1))
                for k, step in enumerate(steps, 1)
            )
            conversions = (
                _conversions(tally, step, reached[k], reached[k - 1], supported)
                for k, step in enumerate(steps[1:], 2)
            )
            return {
                "estimates": marked(_by_group(shares), supported),
                "conversions": _by_group(conversions),
            }

        return self._with_population(of_answers, tally, cells) | {"steps": list(steps)}


def _by_group(of_steps: Iterable[list[_Entry]]) -> list[_Entry]:
    return list(chain.from_iterable(zip(*of_steps, strict=True)))


def _shares(
    tally: Tally, step: str, parts: Cells, wholes: Cells, adjusted: NDArray[np.float64]
) -> list[ShareEstimate]:
    counts = tally.shares[parts].sum(axis=1) * tally.contributors
    shares = tally.within(parts[:, None], wholes).entries([step], counts, adjusted)
    for at, sums in enumerate(entries_of(tally.share_sums(parts[:, None], wholes))):
        shares[at]["sums"] = sums
    return shares


def _conversions(
    tally: Tally, step: str, parts: Cells, wholes: Cells, answered: NDArray[np.bool_]
) -> list[Conversion]:
    before, after = (
        (tally.shares[cells].sum(axis=1) * tally.contributors).tolist() for cells in (wholes, parts)
    )
    conversions: list[Conversion] = []
    for found, people in zip(tally.within(parts[:, None], wholes).intervals(), before, strict=True):
        counted = max(people, 1)
        sampling = share_spread(found["estimate"], counted) / counted
        stderr = math.sqrt(found["stderr"] ** 2 + sampling)
        entry = {"step": step, **found, "count": people, "population_stderr": stderr}
        conversions.append(cast(Conversion, entry))
    marked(conversions, answered & tally.inhabited(wholes))
    for at, sums in enumerate(entries_of(tally.share_sums(parts[:, None], wholes))):
        conversion = conversions[at]
        conversion["sums"] = sums | {"total": after[at]}
        if "unsupported" not in conversion:
            conversion["low"], conversion["high"] = allow_for_luck(
                (conversion["low"], conversion["high"]),
                after[at],
                before[at],
                sums["share_variance"],
                sums["empty_variance"],
                sums["step"],
            )
    return conversions


class FunnelScore(ShareScore):
    """The errors of the shares, with those of the conversions beside them."""

    def __init__(self, truth: Figures) -> None:
        super().__init__(truth)
        self._conversions = Errors()

    def add(self, found: Figures) -> None:
        super().add(found)
        self._conversions.add_means(self._truth["conversions"], found["conversions"])

    def summary(self) -> QuestionAccuracy:
        return {**super().summary(), "conversions": self._conversions.accuracy()}
