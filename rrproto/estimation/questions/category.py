"""The figures of a boolean or category question."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.groupings import Grouping
from rrproto.estimation.questions.grouped import GroupedEstimator, GroupedT
from rrproto.estimation.tally import ExactTally, Tally
from rrproto.protection.evidence import Evidence
from rrproto.protocol.release import Figures
from rrproto.questions.category import ListedQuestion
from rrproto.questions.question import Answers
from rrproto.randomizing.mechanism import Mechanism


class CellEstimator(GroupedEstimator[GroupedT]):
    """For a question whose answer is one cell, so that the truth is a tally too."""

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        return self._figures(self._tally(mechanism, evidence))

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        return self._figures(ExactTally.of(self._true_cells(answers, counts)))

    @abstractmethod
    def _figures(self, tally: Tally) -> Figures: ...


class ListedEstimator(CellEstimator[ListedQuestion]):
    """Gives a share for each value."""

    def _figures(self, tally: Tally) -> Figures:
        def of_answers(grouping: Grouping) -> Figures:
            shares, sums = self._shares(tally, grouping, self.question.values)
            return shares | self._sums(sums)

        return self._with_population(of_answers, tally, self.question.answer_cells)
