"""Reading a task file: what its author asks for, before any mechanism is chosen."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.mechanisms.laplace import TallyNoise
from rrproto.planning.question_tables import Request, read_question
from rrproto.planning.task_file_keys import (
    DEFAULT_MAX_LOCAL_EPSILON,
    CollectionTable,
    FileTable,
    PrivacyTable,
    parse,
)
from rrproto.protocol.limits import MAX_LOCAL_EPSILON, MAX_TASK_BYTES, MIB
from rrproto.protocol.task import Promise, Schedule, Terms, check_name
from rrproto.questions.base import Question
from rrproto.questions.questionnaire import Ask, Questionnaire
from rrproto.randomness import CERTAIN

_LONGEST_DEFAULT_GRACE_MS = 3_600_000
_TARGETS = ("epsilon", "local_epsilon", "truth_probability")
_ASKS: dict[str, tuple[Ask, ...]] = {"auto": ("all", "one"), "all": ("all",), "one": ("one",)}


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

    @property
    def sample_rate(self) -> float:
        return self.promise(1.0).sample_rate

    @property
    def secure(self) -> bool:
        """Whether it asks for secure aggregation, to which no local ceiling applies."""
        return any(request.trial.masked_bytes for request in self.requests)

    def terms(self, questionnaire: Questionnaire, epsilon: float) -> Terms:
        return Terms(self.name, questionnaire, self.promise(epsilon), self.schedule)

    def with_epsilon(self, epsilon: float) -> Self:
        """Return the same task with another promise."""
        # A stated local epsilon above the default ceiling has raised it, and it stays raised.
        ceiling = self.privacy.max_local_epsilon or max(
            self.privacy.ceiling, DEFAULT_MAX_LOCAL_EPSILON
        )
        changes = dict.fromkeys(_TARGETS) | {"epsilon": epsilon, "max_local_epsilon": ceiling}
        return replace(self, privacy=self.privacy.model_copy(update=changes))

    def with_min_batch(self, clients: int) -> Self:
        return replace(self, schedule=replace(self.schedule, min_batch=clients, close_at=None))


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
        requests: list[Request] = []
        for position, table in enumerate(file.question, start=1):
            name = table.get("name")
            with located(f"question {repr(name[:64]) if isinstance(name, str) else position}"):
                requests.append(read_question(table, path.parent, privacy))
                if any(earlier.question.name == name for earlier in requests[:-1]):
                    raise InputError("an earlier question has this name; rename one")
        with located("[collection]"):
            schedule = _schedule(collection)
        task_file = TaskFile(
            path=path,
            name=file.name,
            requests=tuple(requests),
            privacy=privacy,
            schedule=schedule,
            asks=_ASKS[collection.ask if len(requests) > 1 else "all"],
        )
        with located("[privacy]"):
            _check_privacy(task_file)
        # Trial terms meet every check that does not depend on the local epsilon.
        trial = tuple(request.trial for request in requests)
        task_file.terms(Questionnaire(task_file.questions, trial), 1.0)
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
    given = [key for key in _TARGETS if getattr(privacy, key) is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each decide the other; keep one of them")
    if not given and not all(request.fixed for request in task_file.requests):
        raise InputError("give epsilon, such as epsilon = 1.0, or else local_epsilon")
    if task_file.honest_clients < 1:
        raise InputError("honest_fraction × min_batch must be at least 1; raise either")
    if privacy.publish_epsilon is not None:
        TallyNoise(privacy.publish_epsilon / len(task_file.requests))
    if task_file.secure:
        return
    if (privacy.local_epsilon or 0) > MAX_LOCAL_EPSILON * len(task_file.requests):
        raise InputError(
            f"local_epsilon is at most {MAX_LOCAL_EPSILON:g} for each question; lower it"
        )
    if (privacy.local_epsilon or 0) > privacy.ceiling:
        raise InputError("local_epsilon is above max_local_epsilon; lower it, or raise the other")
