"""Mechanisms for a set question, their error, and the audit's probes."""

import math
from collections.abc import Hashable
from contextlib import suppress

from rrproto.errors import InputError
from rrproto.estimation.ball import Contrast, Members, Signals
from rrproto.estimation.frequencies import share_variance
from rrproto.planning.mechanism_choice import frequency_candidates
from rrproto.planning.questions.planner import (
    RARE,
    GroupedPlanner,
    Probe,
    Sources,
    opposite_probes,
)
from rrproto.questions.set import MAX_VALUES_AS_BITS, SetQuestion
from rrproto.randomizing.ball import HammingBall
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.mechanism import Mechanism
from rrproto.randomizing.weights import check_epsilon

# Under a central promise a ball up to this many times smaller than the best one at a given local
# epsilon can earn a local epsilon so much larger that it wins.
_NARROWING = 100


class SetPlanner(GroupedPlanner[SetQuestion]):
    """Predicts errors for equal groups, in which all answer and hold as much as a set may."""

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        question = self.question
        found: list[Mechanism] = []
        if mechanism in ("auto", "ball") and len(question.values) <= MAX_VALUES_AS_BITS:
            balls = self._balls(local_epsilon)
            best = min(balls, key=self._ball_variance)
            found = [
                best,
                *(each for each in balls if 1 < best.favoured / each.favoured <= _NARROWING),
            ]
        if mechanism != "ball" and question.max_items:
            found += frequency_candidates(question.domain_size, local_epsilon, mechanism)
        if not found:
            raise InputError(
                f"mechanism {mechanism!r} cannot send this set; use auto, or ball for up to "
                f"{MAX_VALUES_AS_BITS} values, or set max_items"
            )
        return found

    def decoy_candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        found = self.candidates(local_epsilon, mechanism)
        if isinstance(best := found[0], HammingBall):
            # A larger ball needs fewer uniform decoys.
            found += [ball for ball in self._balls(local_epsilon) if ball.radius > best.radius][:3]
        if mechanism == "auto" and self.question.max_items:
            found += self.candidates(local_epsilon, "krr")
        return list(dict.fromkeys(found))

    def noise_mechanism(self) -> str:
        if not self.question.max_items:
            raise InputError("privacy.publish_epsilon works for a set only with max_items; set it")
        return "krr"

    def sensitivity(self) -> float:
        return self._changed_counts * self.question.group_count

    def l2_sensitivity(self) -> float:
        return math.sqrt(self._changed_counts) * self.question.group_count

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        if isinstance(mechanism, HammingBall):
            return self._ball_variance(mechanism) / reports + self._sampling(reports, contributors)
        return super().expected_mse(mechanism, reports, contributors)

    def decoy_mse(self, mechanism: Mechanism, reports: float, decoys: float) -> float:
        if isinstance(mechanism, HammingBall):
            with_decoys = self._ball_variance(mechanism, decoys / reports)
            return (with_decoys - self._ball_variance(mechanism)) / reports
        return super().decoy_mse(mechanism, reports, decoys)

    def rare_mse(self, mechanism: Mechanism, sources: Sources) -> float:
        question, reports = self.question, sources.reports
        groups, share = question.group_count, min(RARE, self._share)
        sampled = groups * share * (1 - share) * sources.unasked / reports
        if isinstance(mechanism, HammingBall):
            # What is centred is the share's distance from a half, in a group's part of everybody.
            unsure = sources.reports_variance * ((0.5 - share) / reports) ** 2
            decoys = sources.decoys / reports
            return self._ball_variance(mechanism, decoys, share) / reports + unsure + sampled
        assert isinstance(mechanism, CountingMechanism)
        items = question.max_items
        cell = self._share_variance(mechanism, sources, share / items, question.answer_cells)
        return items**2 * cell + groups * share * (items - 1) / reports + sampled

    def shape(self) -> Hashable:
        question = self.question
        sizes = len(question.values), question.group_count, question.blanks
        return "set", *sizes, question.max_items

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        question = self.question
        groups, items = question.group_count, question.max_items
        cell = share_variance(mechanism, groups, question.answer_cells, noise / reports)
        picking = groups * self._share * (items - 1)
        return (items**2 * cell + picking) / reports + self._sampling(reports, contributors)

    def _balls(self, local_epsilon: float) -> list[HammingBall]:
        check_epsilon(local_epsilon)
        bits, groups = self.question.bits, self.question.group_count
        balls = []
        for radius in range((bits + 1) // 2):
            with suppress(InputError):  # too small a ball for this local epsilon
                balls.append(HammingBall.with_shape(local_epsilon, bits, groups, radius))
        if not balls:
            raise InputError("the local epsilon is too small for 32-bit probabilities")
        return balls

    def _ball_variance(
        self, mechanism: HammingBall, decoys: float = 0.0, share: float | None = None
    ) -> float:
        groups, share = mechanism.groups, share or self._share
        contrast = Contrast.of_share(share, self.question.blanks > 0)
        members = Members(share / groups, (1 - share) / groups)
        return groups**2 * float(Signals.of(mechanism).variance(contrast, members, decoys))

    def _sampling(self, reports: float, contributors: float) -> float:
        spread = self.question.group_count * self._share * (1 - self._share)
        return spread * (1 / reports - 1 / contributors)

    @property
    def _share(self) -> float:
        most = self.question.max_items or math.inf
        return min(most / len(self.question.values), 0.5)

    @property
    def _changed_counts(self) -> float:
        """How many of a curator's counts change when a person's set, or group, is replaced."""
        values = len(self.question.values)
        most = 2 * (self.question.max_items or values)
        return most if self.question.by else min(most, values)

    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        values = self.question.values
        full = values[: self.question.max_items] if self.question.max_items else values
        # Neighbours show a leak through one bit, which opposites would blur.
        return [
            *opposite_probes(self.question, full, ()),
            *opposite_probes(self.question, values[-1:], ())[:1],
        ]
