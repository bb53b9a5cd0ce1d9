"""What a task will cost and how wrong it will be, before anything is collected."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NotRequired, TypedDict

from rrproto.accounting.budgets import Budget, Charge, spent
from rrproto.accounting.task_cost import task_cost, task_epsilon, task_privacy
from rrproto.errors import InputError
from rrproto.planning.baselines import central_rmse, local_only_rmse
from rrproto.planning.planner import Planner, plan_task
from rrproto.planning.question_planner import Extras, planner_for
from rrproto.planning.task_file import TaskFile
from rrproto.protocol.limits import MAX_CLIENTS
from rrproto.protocol.release import Privacy
from rrproto.protocol.sealing import SEAL_OVERHEAD
from rrproto.protocol.task import Terms

_CLIENTS_PRECISION = 1.01
# Shuffling that takes less than this share off the local epsilons' sum gains nothing.
_NO_GAIN = 0.01


class QuestionForecast(Extras):
    name: str
    type: str
    mechanism: str
    local_epsilon: float
    # Of one share, of the mean, or the distance from the mean vector.
    expected_rmse: float
    local_only_rmse: float | None
    central_rmse: float


class Price(TypedDict):
    epsilon: float
    delta: float


class Charges(TypedDict):
    """What an empty budget would show as spent, under each rule."""

    budget: str
    sum: Price
    gaussian: Price | None


class Forecast(TypedDict):
    task: str
    clients: int
    rounds: int
    ask: str
    privacy: Privacy
    # What the accountant proves for the whole task, which a ceiling can hold below the promise.
    proven_epsilon: float
    shuffling_helps: bool
    # All that one client sends in a round, sealed.
    report_bytes: int
    charge: Charges
    questions: Sequence[QuestionForecast]
    clients_needed: NotRequired[int]


def forecast(task_file: TaskFile, terms: Terms, clients: int | None = None) -> Forecast:
    """Describe planned terms, for a round of `clients` contributors or else the smallest one."""
    sized = task_file.with_min_batch(clients or task_file.min_batch)
    questionnaire = terms.questionnaire
    sealed = questionnaire.sub_batches * (questionnaire.width + SEAL_OVERHEAD)
    return {
        "task": terms.name,
        "clients": sized.min_batch,
        "rounds": terms.schedule.rounds,
        "ask": questionnaire.ask,
        "privacy": task_privacy(terms),
        "proven_epsilon": task_epsilon(terms),
        "shuffling_helps": _shuffling_helps(terms),
        "report_bytes": sealed + questionnaire.masked_bytes,
        "charge": _charges(terms),
        "questions": question_forecasts(sized, terms),
    }


def question_forecasts(task_file: TaskFile, terms: Terms) -> list[QuestionForecast]:
    """Predict each question's error with the file's `min_batch` contributors."""
    questionnaire = terms.questionnaire
    planner = Planner(task_file, questionnaire.ask)
    sized = Terms(terms.name, questionnaire, terms.promise, task_file.schedule)
    noisy = bool(terms.promise.publish_epsilon)
    forecasts: list[QuestionForecast] = []
    for question, mechanism, local_only, central in zip(
        questionnaire.questions,
        questionnaire.mechanisms,
        local_only_rmse(sized),
        central_rmse(sized),
        strict=True,
    ):
        entry: QuestionForecast = {
            "name": question.name,
            "type": question.type,
            "mechanism": mechanism.name,
            "local_epsilon": mechanism.local_epsilon,
            "expected_rmse": math.sqrt(planner.error(question, mechanism)),
            "local_only_rmse": local_only,
            "central_rmse": central,
        }
        extras = planner_for(question).extras(mechanism, planner.reports, noisy=noisy)
        forecasts.append({**entry, **extras})
    return forecasts


def clients_needed(task_file: TaskFile, target: float, position: int | None = None) -> int:
    """Return about the least `min_batch` that gives one question, or each, this RMSE."""
    if not 0 < target < math.inf:
        raise InputError("the target error must be a finite number above 0")

    @cache
    def excess(clients: int) -> float:
        sized = task_file.with_min_batch(clients)
        try:
            questionnaire = plan_task(sized).questionnaire
        except InputError:  # too few clients to keep the promise at all
            return 1.0
        errors = Planner(sized, questionnaire.ask).errors(questionnaire)
        mse = max(errors) if position is None else errors[position]
        return math.log(max(mse, 1e-300)) / 2 - math.log(target)

    # Error falls at least as fast as 1/√clients, so each step reaches or passes the answer.
    fails, passes, clients = 0, MAX_CLIENTS + 1, task_file.min_batch
    while passes > max(fails * _CLIENTS_PRECISION, fails + 1):
        miss = excess(clients)
        fails, passes = (clients, passes) if miss > 0 else (fails, clients)
        if fails and passes <= MAX_CLIENTS:
            part = excess(fails) / (excess(fails) - excess(passes))
            guess = fails * (passes / fails) ** min(max(part, 0.1), 0.9)
        else:
            guess = clients * math.exp(min(2 * miss + math.copysign(0.01, miss), 30))
        clients = min(max(round(guess), fails + 1), passes - 1)
    if passes > MAX_CLIENTS:
        raise InputError(
            f"even {MAX_CLIENTS:,} clients would not bring the error down to {target:g}; "
            "raise the target, epsilon or max_local_epsilon"
        )
    return passes


def _shuffling_helps(terms: Terms) -> bool:
    alone = Terms(
        terms.name,
        terms.questionnaire,
        replace(terms.promise, honest_fraction=1.0),
        replace(terms.schedule, min_batch=1),
    )
    return task_epsilon(terms) < (1 - _NO_GAIN) * task_epsilon(alone)


def _charges(terms: Terms) -> Charges:
    promise = terms.promise
    gaussian: Price | None
    try:
        charge = Charge(task_cost(terms, "gaussian"), terms.schedule.rounds)
        epsilon, delta = spent(Budget(promise.epsilon, promise.delta, "gaussian"), [charge])
        gaussian = {"epsilon": epsilon, "delta": delta}
    except InputError:  # that rule cannot price this task
        gaussian = None
    return {
        "budget": promise.budget,
        "sum": {"epsilon": promise.epsilon, "delta": promise.delta},
        "gaussian": gaussian,
    }
