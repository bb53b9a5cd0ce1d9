"""The figures of a set question."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrproto.estimation.ball import BallTally
from rrproto.estimation.groupings import Grouping, in_every_grouping
from rrproto.estimation.questions.grouped import GroupedEstimator, group_intervals
from rrproto.estimation.tally import Cells, Estimates, ExactTally, Tally
from rrproto.protection.evidence import Evidence
from rrproto.protocol.release import Z_95, Figures
from rrproto.protocol.unsupported import mark_unreadable, marked
from rrproto.questions.question import Answers
from rrproto.questions.set import SetQuestion
from rrproto.randomizing.ball import HammingBall
from rrproto.randomizing.mechanism import Floats, Mechanism
from rrproto.randomness import SYSTEM


class SetEstimator(GroupedEstimator[SetQuestion]):
    """Gives, for each value, the share of those who answered that hold it."""

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        if isinstance(mechanism, HammingBall):
            return self._from_bits(BallTally.of(mechanism, evidence, self.question.blanks))
        return self._from_items(self._tally(mechanism, evidence))

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        """Count whole sets, so that what `max_items` cuts off shows as error."""
        question = self.question
        sets = question.read(answers, len(counts), SYSTEM)
        holders = np.zeros((question.group_count, len(question.values)))
        np.add.at(holders, (sets.groups[sets.owners], sets.items), counts[sets.owners])
        people = np.zeros((question.group_count, 1 + question.blanks))
        np.add.at(people, (sets.groups, sets.blank), counts)

        def of_answers(grouping: Grouping) -> Figures:
            held, answered = (each[grouping.rows].sum(axis=1) for each in (holders, people[:, :1]))
            return self._figures(
                Estimates.exact(held / np.maximum(answered, 1)), held, answered > 0
            )

        return self._with_population(of_answers, ExactTally.of(people.ravel()), 1)

    def _from_bits(self, tally: BallTally) -> Figures:
        anybody = tally.evidence.reports > 0

        def figures_of(grouping: Grouping) -> Figures:
            merged = tally.merged(grouping.rows)
            counts = merged.holders * tally.evidence.contributors
            figures = self._figures(merged.shares(), counts, merged.supported())
            if not grouping.is_everybody:
                figures["groups"] = marked(group_intervals(merged.group_sizes()), anybody)
            return figures | self._sums(merged.sums())

        figures = in_every_grouping(self.question.by, figures_of)
        everybody = tally.merged(Grouping.of(self.question.by, ()).rows)
        if self.question.optional:
            figures["missing"] = marked(everybody.missing().intervals(), anybody)[0]
        if self.question.unreadable:
            figures["unreadable"] = marked(everybody.last_blank().intervals(), anybody)[0]
            if everybody.last_blank_is_sure():
                mark_unreadable(figures)
        return figures

    def _from_items(self, tally: Tally) -> Figures:
        cells, items = self.question.answer_cells, self.question.max_items

        def of_answers(grouping: Grouping) -> Figures:
            wholes = self._cells(tally, grouping, cells)
            parts = wholes.reshape(len(wholes), -1, cells)[:, :, :-1].swapaxes(1, 2)
            supported = self._supported(tally, grouping, cells)
            figures = self._figures(*self._scaled(tally, parts, wholes), supported)
            return figures | self._sums(tally.share_sums(parts, wholes, items))

        return self._with_population(of_answers, tally, cells) | {"max_items": items}

    def _scaled(self, tally: Tally, parts: Cells, wholes: Cells) -> tuple[Estimates, Floats]:
        """Go from the items that were picked to the sets, and add the variance of the pick."""
        items = self.question.max_items
        share, stderr, low, high = (column * items for column in tally.within(parts, wholes))
        people = tally.shares[wholes].sum(axis=1, keepdims=True) * tally.contributors
        # Each holder counts as `items` people with the chance 1 / items.
        picking, held = (items - 1) / np.maximum(people, 1), share.clip(0, 1)
        # As in a score interval, each end takes the variance that holds at that end.
        half = Z_95**2 * picking / 2
        below, above = (
            np.sqrt(half**2 + 2 * half * held + reach**2) for reach in (share - low, high - share)
        )
        shares = Estimates(
            share,
            np.sqrt(stderr**2 + picking * held),
            np.minimum(low, share - below + half),
            share + above + half,
        )
        return shares, tally.shares[parts].sum(axis=2) * items * tally.contributors

    def _figures(self, shares: Estimates, counts: Floats, supported: ArrayLike) -> Figures:
        return {"estimates": marked(shares.entries(self.question.values, counts), supported)}
