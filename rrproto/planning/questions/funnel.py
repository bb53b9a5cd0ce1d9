"""Mechanisms for a funnel, their error, and the audit's probes."""

import math
from collections.abc import Hashable
from statistics import fmean

from rrproto.planning.questions.planner import (
    FEW,
    RARE,
    CellPlanner,
    Extras,
    Probe,
    Sources,
    opposite_probes,
)
from rrproto.questions.funnel import FunnelQuestion
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.mechanism import Mechanism


class FunnelPlanner(CellPlanner[FunnelQuestion]):
    """Its error is that of the share who reached a step."""

    def sensitivity(self) -> float:
        return math.sqrt(2) * self.l2_sensitivity()

    def l2_sensitivity(self) -> float:
        # An answer changes two counts, and a share sums the noise of some of them.
        cells = self.question.answer_cells
        squares = fmean(reached * (1 - reached / cells) for reached in range(1, cells))
        return math.sqrt(2 * squares) * self.question.group_count

    def rare_mse(self, mechanism: Mechanism, sources: Sources) -> float:
        """Few reach the last step."""
        return self._ratio_variance(mechanism, sources, RARE, 1, self.question.answer_cells)

    def other_errors(self, mechanism: Mechanism, sources: Sources) -> Extras:
        # The first conversion has the noise of the most cells.
        steps = len(self.question.steps)
        worst = max(
            self._ratio_variance(mechanism, sources, tenths / 10, steps - 1, steps, FEW)
            for tenths in range(11)
        )
        return {"conversion_rmse": math.sqrt(worst)}

    def shape(self) -> Hashable:
        question = self.question
        return "funnel", len(question.steps), question.group_count, question.blanks

    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        name, steps = self.question.name, self.question.steps
        probes = opposite_probes(self.question, [], list(steps))
        first = probes[0][0]
        # Neighbours show a leak through position.
        return [*probes, ({**first, name: [steps[0]]}, {**first, name: list(steps[:2])})]

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        """As many people stop at each step."""
        sources = Sources(reports, contributors, 0, 0, None, noise)
        cells = self.question.answer_cells
        return fmean(
            self._ratio_variance(mechanism, sources, part / cells, part, cells)
            for part in range(1, cells)
        )

    def _ratio_variance(
        self,
        mechanism: Mechanism,
        sources: Sources,
        ratio: float,
        part: int,
        whole: int,
        size: float = 1.0,
    ) -> float:
        """Predict it for `part` cells out of `whole`, which hold this share of their group."""
        assert isinstance(mechanism, CountingMechanism)
        sums = part - ratio * whole, part * (1 - 2 * ratio) + whole * ratio**2
        held = size * ratio * (1 - ratio)
        return self._population_variance(mechanism, sources, *sums, held) / size**2
