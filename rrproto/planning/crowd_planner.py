"""Choosing mechanisms for a task without decoys, which rests on a crowd or on local noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from rrproto.accounting.calibration import search_local_epsilon
from rrproto.errors import InputError
from rrproto.limits import MAX_LOCAL_EPSILON
from rrproto.planning.mechanism_search import Chooser
from rrproto.planning.predicted_error import Errors, typical
from rrproto.planning.questionnaire_builder import QuestionnaireBuilder
from rrproto.protection.crowd import randomizers
from rrproto.protection.registry import protection_of
from rrproto.protocol.task import Terms
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomizing.mechanism import Mechanism
from rrproto.rounding import round_up
from rrproto.task_files.task_file import LOCAL_MARGIN, MARGIN, rounded_promise

# A Gaussian mechanism's delta is about exp(-exponent / this).
_EXPONENT_PER_LOG_DELTA = 0.65
# A second choice of shapes is calibrated only if its squared error looks this much smaller.
_WORTHWHILE = 0.99


@dataclass(frozen=True)
class CrowdPlanner(QuestionnaireBuilder):
    """Plans a task file without decoys for one layout. Its calls raise InputError."""

    def rough_errors(self) -> Errors:
        return self._errors(self._shapes)

    def plan(self) -> Terms:
        task_file, epsilon = self.task_file, self.task_file.privacy.epsilon
        if epsilon is None:
            questionnaire = self.questionnaire(self._shapes)
            return task_file.terms(questionnaire, self._least_promise(questionnaire))
        if all(request.fixed for request in task_file.requests):
            questionnaire = self._checked(self.questionnaire(self._shapes), epsilon)
        elif task_file.secure:
            most = self.questionnaire(self._shapes).local_epsilon
            questionnaire = self._calibrated(self.at_local_epsilon, most, epsilon)
        else:
            questionnaire = self._improved(self._fitted(self._shapes, epsilon), epsilon)
        return task_file.terms(questionnaire, epsilon)

    @cached_property
    def _shapes(self) -> Sequence[Mechanism]:
        """Each question's mechanism, at about the local epsilon that the promise allows."""
        task_file, epsilon = self.task_file, self.task_file.privacy.epsilon
        # A secure sum's candidates all hide a client equally well, so there is nothing to search.
        if epsilon is None or task_file.secure or all(each.fixed for each in task_file.requests):
            return self.at_local_epsilon(self.ceiling).mechanisms
        exponent = -_EXPONENT_PER_LOG_DELTA * math.log(task_file.privacy.delta) / self.batches
        chooser = self._chooser(epsilon)
        try:
            return self.for_each(lambda position: self._best(chooser, position, exponent))
        except InputError:
            raise _unkeepable(epsilon) from None

    def _least_promise(self, questionnaire: Questionnaire) -> float:
        """Only a file that says `decoys = "off"` promises what an honest crowd makes of it."""
        terms = self.task_file.terms(questionnaire, 1.0)
        if self.task_file.privacy.is_local:
            least = max(terms.least_local_promise, 1e-9) * LOCAL_MARGIN
        else:
            least = max(protection_of(terms).hidden_epsilon(), 1e-9) * MARGIN
        return rounded_promise(least)

    def _improved(self, questionnaire: Questionnaire, epsilon: float) -> Questionnaire:
        """Choose shapes again, now that the accountant has said what exponent is enough."""
        chooser, mechanisms = self._chooser(epsilon), questionnaire.mechanisms
        shapes = self.for_each(lambda at: self._best(chooser, at, chooser.exponent(mechanisms[at])))
        if self._errors(shapes).even > self._errors(mechanisms).even * _WORTHWHILE:
            return questionnaire
        both = questionnaire, self._fitted(shapes, epsilon)
        return min(both, key=lambda each: self._errors(each.mechanisms).even)

    def _errors(self, mechanisms: Sequence[Mechanism]) -> Errors:
        return typical(self.for_each(lambda at: self.errors_of(at, mechanisms[at])))

    def _chooser(self, epsilon: float) -> Chooser:
        task_file = self.task_file
        share = min(epsilon / self.batches, MAX_LOCAL_EPSILON)
        ceiling = self.each(self.ceiling)
        return Chooser(share, task_file.honest_clients, task_file.sample_rate, ceiling)

    def _best(self, chooser: Chooser, position: int, exponent: float) -> Mechanism:
        request = self.task_file.requests[position]
        return chooser.best(request, exponent, partial(self.models[position].mse, request.question))

    def _fitted(self, shapes: Sequence[Mechanism], epsilon: float) -> Questionnaire:
        """Scale the shapes' local epsilons together, until the promise is just kept."""
        pairs = list(zip(self.task_file.requests, shapes, strict=True))
        least = min(shape.local_epsilon for request, shape in pairs if not request.fixed)
        ceiling = self.each(self.ceiling)

        def scaled(local_epsilon: float) -> Questionnaire:
            return self.questionnaire(
                [
                    request.fixed
                    or shape.at_epsilon(min(shape.local_epsilon / least * local_epsilon, ceiling))
                    for request, shape in pairs
                ]
            )

        return self._calibrated(scaled, ceiling, epsilon)

    def _calibrated(
        self, build: Callable[[float], Questionnaire], ceiling: float, epsilon: float
    ) -> Questionnaire:
        task_file = self.task_file
        try:
            found = search_local_epsilon(
                lambda each: protection_of(task_file.terms(build(each), epsilon)).hidden_epsilon(),
                randomizers(build(ceiling)),
                epsilon=epsilon / MARGIN,
                delta=task_file.privacy.delta,
                crowd=task_file.honest_clients / task_file.sample_rate,
                rounds=task_file.schedule.rounds,
                ceiling=ceiling,
            )
        except InputError:
            raise _unkeepable(epsilon) from None
        return build(found)

    def _checked(self, questionnaire: Questionnaire, epsilon: float) -> Questionnaire:
        needed = (
            protection_of(self.task_file.terms(questionnaire, epsilon)).hidden_epsilon() * MARGIN
        )
        if needed > epsilon:
            raise InputError(
                f"these probabilities cost an epsilon of {round_up(needed)}, above "
                f"privacy.epsilon ({epsilon:g}); raise that or min_batch, or make the truth less "
                "likely"
            )
        return questionnaire


def _unkeepable(epsilon: float) -> InputError:
    return InputError(
        f"no mechanism can keep a promise of privacy.epsilon = {epsilon:g} for these questions; "
        "raise epsilon or min_batch, or ask fewer questions in fewer rounds"
    )
