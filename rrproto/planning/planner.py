"""Choosing the mechanisms that keep a task file's promise with the least error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from functools import partial

from rrproto.accounting import largest_local_epsilon
from rrproto.accounting.accountant import TOLERANCE
from rrproto.accounting.task_cost import randomizers, task_epsilon
from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.planning.mechanism_search import Chooser
from rrproto.planning.question_planner import planner_for
from rrproto.planning.task_file import TaskFile, located
from rrproto.protocol.limits import MAX_LOCAL_EPSILON, MAX_VECTOR_DIMENSION
from rrproto.protocol.task import Terms
from rrproto.questions.base import Question
from rrproto.questions.questionnaire import Ask, Questionnaire
from rrproto.rounding import round_up

# Another machine's accountant must agree that the promise is kept.
_MARGIN = 1 + 1.01 * TOLERANCE
_FOUR_DIGITS_UP = Context(prec=4, rounding=ROUND_CEILING)
# A Gaussian mechanism's delta is about exp(-cover / this).
_COVER_PER_LOG_DELTA = 0.65
# A second choice of shapes is calibrated only if it looks at least this much better.
_WORTHWHILE = 0.01


def plan_task(task_file: TaskFile) -> Terms:
    """Turn a task file into exact terms. Raises InputError if its promise cannot be kept."""
    epsilon = task_file.privacy.epsilon
    with located(task_file.path):
        plans, refusals = [], []
        for ask in task_file.asks:
            try:
                planner = Planner(task_file, ask)
                plans.append((planner.plan(), planner))
            except InputError as refusal:
                refusals.append(refusal)
        if not plans:
            raise refusals[-1]
        questionnaire, planner = min(plans, key=lambda plan: plan[1].score(plan[0]))
        if epsilon is None:
            proven = task_epsilon(task_file.terms(questionnaire, 1.0))
            promise = _FOUR_DIGITS_UP.create_decimal(max(proven, 1e-9) * _MARGIN)
            return task_file.terms(questionnaire, float(promise))
        return task_file.terms(planner.improved(questionnaire, epsilon), epsilon)


@dataclass(frozen=True)
class Planner:
    """Plans a task file for one way of asking."""

    task_file: TaskFile
    ask: Ask

    def plan(self) -> Questionnaire:
        epsilon = self.task_file.privacy.epsilon
        if epsilon is None:
            return self.at_local_epsilon(self._ceiling)
        if all(request.fixed for request in self.task_file.requests):
            return self._checked(self.at_local_epsilon(self._ceiling), epsilon)
        if self.task_file.secure:
            # Its candidates all hide a client equally well, so there is no shape to search for.
            most = self.at_local_epsilon(self._ceiling).local_epsilon
            return self._calibrated(self.at_local_epsilon, most, epsilon)
        cover = -_COVER_PER_LOG_DELTA * math.log(self.task_file.privacy.delta) / self._batches
        chooser = self._chooser(epsilon)
        try:
            shapes = [chooser.best(request, cover) for request in self.task_file.requests]
        except InputError:
            raise _unkeepable(epsilon) from None
        return self._fitted(shapes, epsilon)

    def improved(self, questionnaire: Questionnaire, epsilon: float) -> Questionnaire:
        """Choose shapes again, now that the accountant has said how much cover is enough."""
        if self.task_file.secure:
            return questionnaire
        chooser = self._chooser(epsilon)
        shapes = [
            chooser.best(request, chooser.cover(mechanism))
            for request, mechanism in zip(
                self.task_file.requests, questionnaire.mechanisms, strict=True
            )
        ]
        if self.score(self._questionnaire(shapes)) > self.score(questionnaire) - _WORTHWHILE:
            return questionnaire
        return min(questionnaire, self._fitted(shapes, epsilon), key=self.score)

    def at_local_epsilon(self, local_epsilon: float) -> Questionnaire:
        """Return the mechanisms with the least error whose round has this local epsilon."""
        each = self._each(local_epsilon)
        return self._questionnaire(
            [
                min(request.candidates(each), key=partial(self.error, request.question))
                for request in self.task_file.requests
            ]
        )

    @property
    def reports(self) -> float:
        """The reports that bear on one question, in a round of the smallest size."""
        asked = len(self.task_file.requests) / self._sub_batches
        return self.task_file.min_batch * self.task_file.sample_rate / asked

    def error(self, question: Question, mechanism: Mechanism) -> float:
        """Predict a question's mean squared error in a round of the smallest size."""
        planner = planner_for(question)
        mse = planner.expected_mse(mechanism, self.reports, self.task_file.min_batch)
        if publish_epsilon := self.task_file.privacy.publish_epsilon:
            mse += planner.noise_mse(mechanism, self.reports, publish_epsilon / self._sub_batches)
        return mse

    def errors(self, questionnaire: Questionnaire) -> list[float]:
        return list(map(self.error, questionnaire.questions, questionnaire.mechanisms))

    def score(self, questionnaire: Questionnaire) -> float:
        """Return the mean of the logs of the errors, on which the questions' units have no say."""
        logs = [math.log(max(error, 1e-300)) for error in self.errors(questionnaire)]
        return sum(logs) / len(logs)

    @property
    def _sub_batches(self) -> int:
        return len(self.task_file.requests) if self.ask == "all" else 1

    @property
    def _batches(self) -> int:
        return self._sub_batches * self.task_file.schedule.rounds

    @property
    def _ceiling(self) -> float:
        privacy = self.task_file.privacy
        if self.task_file.secure:
            return privacy.local_epsilon or MAX_LOCAL_EPSILON * MAX_VECTOR_DIMENSION
        return privacy.local_epsilon or privacy.ceiling

    def _each(self, local_epsilon: float) -> float:
        """Return the most that a question whose mechanism is open may take of a round's."""
        requests = self.task_file.requests
        if self.task_file.secure:
            return local_epsilon
        fixed = [request.fixed.local_epsilon for request in requests if request.fixed]
        taken = math.fsum(fixed) if self.ask == "all" else max(fixed, default=0.0)
        if taken > local_epsilon:
            key = "local_epsilon" if self.task_file.privacy.local_epsilon else "max_local_epsilon"
            raise InputError(
                f"these probabilities have a local epsilon of {round_up(taken)} a round, above "
                f"privacy.{key} ({local_epsilon:g}); raise that, or make the truth less likely"
            )
        open_questions = len(requests) - len(fixed)
        if self.ask == "all" and len(requests) > 1 and open_questions:
            # Just under the quotient, so that rounding cannot take the sum past the whole.
            local_epsilon = (local_epsilon - taken) / open_questions * (1 - 1e-12)
        return min(local_epsilon, MAX_LOCAL_EPSILON)

    def _chooser(self, epsilon: float) -> Chooser:
        task_file = self.task_file
        share = min(epsilon / self._batches, MAX_LOCAL_EPSILON)
        ceiling = self._each(self._ceiling)
        return Chooser(share, task_file.honest_clients, task_file.sample_rate, ceiling, self.error)

    def _fitted(self, shapes: Sequence[Mechanism], epsilon: float) -> Questionnaire:
        """Scale the shapes' local epsilons together, until the promise is just kept."""
        pairs = list(zip(self.task_file.requests, shapes, strict=True))
        least = min(shape.local_epsilon for request, shape in pairs if not request.fixed)
        ceiling = self._each(self._ceiling)

        def scaled(local_epsilon: float) -> Questionnaire:
            return self._questionnaire(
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
            found = largest_local_epsilon(
                lambda local_epsilon: randomizers(build(local_epsilon)),
                epsilon=epsilon / _MARGIN,
                delta=task_file.privacy.delta,
                clients=task_file.honest_clients,
                rounds=task_file.schedule.rounds,
                sample_rate=task_file.sample_rate,
                ceiling=ceiling,
            )
        except InputError:
            raise _unkeepable(epsilon) from None
        return build(found)

    def _checked(self, questionnaire: Questionnaire, epsilon: float) -> Questionnaire:
        needed = task_epsilon(self.task_file.terms(questionnaire, epsilon)) * _MARGIN
        if needed > epsilon:
            raise InputError(
                f"these probabilities cost an epsilon of {round_up(needed)}, above "
                f"privacy.epsilon ({epsilon:g}); raise that or min_batch, or make the truth less "
                "likely"
            )
        return questionnaire

    def _questionnaire(self, mechanisms: Sequence[Mechanism]) -> Questionnaire:
        return Questionnaire(self.task_file.questions, tuple(mechanisms), self.ask)


def _unkeepable(epsilon: float) -> InputError:
    return InputError(
        f"no mechanism can keep a promise of privacy.epsilon = {epsilon:g} for these questions; "
        "raise epsilon or min_batch, or ask fewer questions in fewer rounds"
    )
