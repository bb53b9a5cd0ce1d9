"""Reading a task file: what its author asks for, before any mechanism is chosen."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.limits import MAX_LOCAL_EPSILON, MAX_TASK_BYTES, MIB
from rrproto.planning.question_tables import Request, read_question
from rrproto.planning.schema import CollectionTable, FileTable, PrivacyTable, parse
from rrproto.questions.base import Question
from rrproto.questions.questionnaire import Ask
from rrproto.randomness import CERTAIN
from rrproto.task import Promise, Schedule, check_name

_LONGEST_DEFAULT_GRACE_MS = 3_600_000


@dataclass(frozen=True, kw_only=True)
class TaskFile:
    """A task file, validated as far as that can be done without the accountant."""

    path: Path
    name: str
    requests: tuple[Request, ...]
    privacy: PrivacyTable
    schedule: Schedule
    # The ways of asking that the planner may choose from.
    asks: tuple[Ask, ...]

    @property
    def questions(self) -> tuple[Question, ...]:
        return tuple(request.question for request in self.requests)

    @property
    def min_batch(self) -> int:
        return self.schedule.min_batch

    def promise(self, epsilon: float) -> Promise:
        """Return the file's promise, at this epsilon."""
        return Promise(
            epsilon=epsilon,
            delta=self.privacy.delta,
            budget=self.privacy.budget,
            honest_fraction=self.privacy.honest_fraction,
            sample_weight=math.floor(self.privacy.sample_rate * CERTAIN),
            publish_epsilon=self.privacy.publish_epsilon,
        )

    @property
    def honest_clients(self) -> int:
        return self.promise(1.0).honest_among(self.min_batch)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Say where any InputError from the block arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_task_file(path: str | Path) -> TaskFile:
    """Read and validate a task file. Raises InputError, naming the file, the key and the remedy."""
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_TASK_BYTES:
        raise InputError(f"{path} is over {MAX_TASK_BYTES // MIB} MiB; is it a task file?")
    content = read_toml(path)
    with located(path):
        file = parse(FileTable, content)
        with located("name"):
            check_name(file.name, "task")
        privacy = parse(PrivacyTable, file.privacy, "privacy.")
        collection = parse(CollectionTable, file.collection, "collection.")
        requests = []
        for position, table in enumerate(file.question, start=1):
            name = table.get("name")
            with located(
                f"question {name[:64]!r}" if isinstance(name, str) else f"question {position}"
            ):
                requests.append(read_question(table, path.parent))
        with located("[collection]"):
            schedule = _schedule(collection)
        several = len(requests) > 1
        task_file = TaskFile(
            path=path,
            name=file.name,
            requests=tuple(requests),
            privacy=privacy,
            schedule=schedule,
            asks=("all", "one")
            if collection.ask == "auto" and several
            else ("one",)
            if collection.ask == "one" and several
            else ("all",),
        )
        with located("[privacy]"):
            _check_privacy(task_file)
    return task_file


def _schedule(collection: CollectionTable) -> Schedule:
    usual_grace = min((collection.period or 0) // 10, _LONGEST_DEFAULT_GRACE_MS)
    return Schedule(
        min_batch=collection.min_batch,
        rounds=collection.rounds,
        close_at=collection.close_at,
        start_ms=collection.start,
        period_ms=collection.period,
        grace_ms=usual_grace if collection.grace is None else collection.grace,
        **collection.expires,
    )


def _check_privacy(task_file: TaskFile) -> None:
    privacy = task_file.privacy
    if privacy.epsilon is None:
        raise InputError("give epsilon")
    if privacy.ceiling > MAX_LOCAL_EPSILON:
        raise InputError(f"a local epsilon is at most {MAX_LOCAL_EPSILON:g}")
    if task_file.honest_clients < 1:
        raise InputError("honest_fraction × min_batch must be at least 1; raise either")
