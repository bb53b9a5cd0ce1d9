"""The figures that boolean, category and number questions share, from a grid of cells."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.frequencies import tally_evidence
from rrproto.estimation.group_sums import Columns, entries_of
from rrproto.estimation.groupings import Grouping, in_every_grouping
from rrproto.estimation.permanence import Permanence
from rrproto.estimation.questions.estimator import Estimator
from rrproto.estimation.tally import Cells, Estimates, Tally
from rrproto.protection.evidence import Evidence
from rrproto.protocol.release import Figures, GroupInterval, Interval
from rrproto.protocol.unsupported import mark_unreadable, marked
from rrproto.questions.grouped import GroupedQuestion
from rrproto.questions.question import Answers
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.mechanism import Floats, Mechanism

GroupedT = TypeVar("GroupedT", bound=GroupedQuestion)


class GroupedEstimator(Estimator[GroupedT]):
    """The grid has a row for each combination: the cells of the answers, then of the blanks."""

    def _tally(self, mechanism: Mechanism, evidence: Evidence) -> Tally:
        self.question.check(mechanism)
        assert isinstance(mechanism, CountingMechanism)
        return tally_evidence(mechanism, evidence, Permanence.of(self.question))

    def _true_cells(self, answers: Answers, counts: NDArray[np.int64]) -> Floats:
        """Where an answer is one cell, count each one's people, but for those placed at random."""
        encoded = self.question.encode(answers, len(counts))
        placed = ~encoded.bad | self.question.unreadable
        people = np.bincount(encoded.inputs, counts * placed, minlength=self.question.domain_size)
        return people.astype(np.float64)

    def _grid(self, tally: Tally) -> Cells:
        return np.arange(len(tally.shares)).reshape(self.question.group_count, -1)

    def _cells(self, tally: Tally, grouping: Grouping, first: int | None = None) -> Cells:
        """Return each group's cells, or only the first so many of each of its rows."""
        return self._grid(tally)[grouping.rows, :first].reshape(len(grouping.rows), -1)

    def _supported(self, tally: Tally, grouping: Grouping, answer_cells: int) -> NDArray[np.bool_]:
        """Say for each group whether the data show that somebody in it answered."""
        answered = self._cells(tally, grouping, answer_cells)
        return tally.inhabited(answered) & tally.inhabited(self._cells(tally, grouping))

    def _sums(self, columns: Columns) -> Figures:
        """Without breakdowns or blanks, every figure is of everybody, and pools as it is."""
        needed = self.question.by or self.question.blanks
        return {"sums": entries_of(columns)} if columns and needed else {}

    def _shares(
        self, tally: Tally, grouping: Grouping, labels: tuple[str, ...]
    ) -> tuple[Figures, Columns]:
        """Give the share of each label among those who answered. Labels split a row evenly."""
        wholes = self._cells(tally, grouping, self.question.answer_cells)
        by_row = wholes.reshape(*grouping.rows.shape, len(labels), -1)
        parts = by_row.swapaxes(1, 2).reshape(len(wholes), len(labels), -1)
        supported = self._supported(tally, grouping, self.question.answer_cells)
        estimates = marked(tally.share_estimates(parts, labels, tally.contributors), supported)
        return {"estimates": estimates}, tally.share_sums(parts, wholes)

    def _with_population(
        self, of_answers: Callable[[Grouping], Figures], tally: Tally, answer_cells: int
    ) -> Figures:
        """Add the sizes of the groups, and the shares that are missing and unreadable."""
        grid = self._grid(tally)
        everything = grid.reshape(1, -1)
        anybody = tally.inhabited(everything)

        def with_sizes(grouping: Grouping) -> Figures:
            figures = of_answers(grouping)
            if not grouping.is_everybody:
                sizes = tally.within(self._cells(tally, grouping)[None], everything)
                figures["groups"] = marked(group_intervals(sizes), anybody)
            return figures

        def share(cells: Cells) -> Interval:
            parts = cells.reshape(1, 1, -1)
            found = tally.within(parts, everything)
            (interval,) = marked(found.intervals(), anybody)
            for stderr in tally.permanent_stderrs(parts, everything, found):
                interval["permanent_stderr"] = stderr
            return interval

        figures = in_every_grouping(self.question.by, with_sizes)
        blanks = np.hsplit(grid[:, answer_cells:], self.question.blanks or 1)
        if self.question.optional:
            figures["missing"] = share(blanks[0])
        if self.question.unreadable:
            figures["unreadable"] = share(blanks[-1])
            if tally.surely_inhabited(blanks[-1].reshape(1, -1)):
                mark_unreadable(figures)
        return figures


def group_intervals(found: Estimates) -> list[GroupInterval]:
    """`in_every_grouping` names each one's group."""
    return cast(list[GroupInterval], found.intervals())
