"""Choosing the mechanisms that keep a task file's promise with the least error."""

from rrproto.accounting import TOLERANCE, largest_local_epsilon
from rrproto.cost import randomizers
from rrproto.planning.task_file import TaskFile
from rrproto.questions.questionnaire import Questionnaire
from rrproto.task import Terms


def plan_task(task_file: TaskFile) -> Terms:
    """Turn a task file into exact terms. Raises InputError if its promise cannot be kept."""
    clients = task_file.min_batch
    promise = task_file.promise(task_file.privacy.epsilon or 0)

    def questionnaire(local_epsilon: float) -> Questionnaire:
        mechanisms = tuple(
            min(
                request.question.candidates(
                    local_epsilon / len(task_file.requests), request.mechanism
                ),
                key=lambda mechanism: request.question.expected_mse(mechanism, clients, clients),
            )
            for request in task_file.requests
        )
        return Questionnaire(task_file.questions, mechanisms)

    local_epsilon = largest_local_epsilon(
        lambda local_epsilon: randomizers(questionnaire(local_epsilon)),
        epsilon=promise.epsilon * (1 - 2 * TOLERANCE),
        delta=promise.delta,
        clients=task_file.honest_clients,
        rounds=task_file.schedule.rounds,
        sample_rate=promise.sample_rate,
        ceiling=task_file.privacy.ceiling,
    )
    return Terms(task_file.name, questionnaire(local_epsilon), promise, task_file.schedule)
