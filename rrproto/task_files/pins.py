"""From a task file to its pin, without planning, so that the SDK alone can do it."""

import math
from pathlib import Path

from rrproto.protocol.pin import Pin, PinnedDecoys, pinned_questions
from rrproto.task_files.task_file import MARGIN, TaskFile, parse_task_file, rounded_promise


def read_pin(path: str | Path) -> Pin:
    """Raises InputError, naming the file, the key and the remedy."""
    return pin_of(parse_task_file(Path(path)))


def pin_of(task_file: TaskFile) -> Pin:
    privacy = task_file.privacy
    return Pin(
        name=task_file.name,
        epsilon=privacy.epsilon or _most_local_promise(task_file),
        delta=privacy.delta,
        decoys=_decoys(task_file),
        per=privacy.per,
        period=task_file.schedule.period,
        max_local_epsilon=task_file.ceiling,
        questions=pinned_questions(task_file.questions, task_file.name),
        grace=task_file.schedule.grace,
    )


def _decoys(task_file: TaskFile) -> PinnedDecoys:
    privacy = task_file.privacy
    return "local" if privacy.is_local else privacy.decoys


def _most_local_promise(task_file: TaskFile) -> float:
    """No less than the planner promises for a file with no epsilon, however it asks."""
    fixed = [request.fixed.local_epsilon for request in task_file.requests if request.fixed]
    if len(fixed) < len(task_file.requests):
        each_round = task_file.ceiling
    else:
        each_round = math.fsum(sorted(fixed, reverse=True)[: task_file.slots])
    # Local epsilons add up (Dwork and Roth 2014, theorem 3.16).
    total = max(each_round * task_file.schedule.rounds, 1e-9)
    return rounded_promise(total * MARGIN)
