"""Reading a task file: what its author asks for, before any mechanism is chosen."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import ROUND_CEILING, Context
from pathlib import Path
from typing import Literal, Self

from rrproto.config import read_toml
from rrproto.decoys.laws import QuestionDecoys
from rrproto.durations import Duration, periods_in
from rrproto.errors import InputError
from rrproto.limits import (
    EPSILON_TOLERANCE,
    MAX_LOCAL_EPSILON,
    MAX_ROUNDS,
    MAX_TASK_BYTES,
    MAX_VECTOR_DIMENSION,
    MIB,
)
from rrproto.protocol.task import Promise, Schedule, Terms, check_name
from rrproto.questions.question import Question
from rrproto.questions.questionnaire import Ask, Questionnaire, check_together
from rrproto.questions.vector import VectorQuestion
from rrproto.randomizing.laplace import TallyNoise
from rrproto.randomness import CERTAIN
from rrproto.task_files.keys import (
    DEFAULT_MAX_LOCAL_EPSILON,
    BreakdownsTable,
    CollectionTable,
    FileTable,
    PrivacyTable,
)
from rrproto.task_files.requests import (
    Fitting,
    Request,
    read_question,
    takes_events,
    with_default_by,
)
from rrproto.task_files.tables import parse
from rrproto.written_times import drift, moment_ms

# Another machine's accountant must agree that the promise is kept.
MARGIN = 1 + 1.01 * EPSILON_TOLERANCE
# Another machine's logarithm must agree that the local epsilons keep the promise.
LOCAL_MARGIN = 1 + 1e-12
_LONGEST_DEFAULT_GRACE_MS = 3_600_000
# Summaries of events leave only once their period is over, so all of them arrive in the grace.
_DEFAULT_EVENT_GRACES_MS = (10_000, 6 * 3_600_000)
_TARGETS = ("epsilon", "local_epsilon", "truth_probability")


@dataclass(frozen=True, kw_only=True)
class TaskFile:
    """A task file, validated as far as that can be done without the accountant."""

    path: Path
    name: str
    requests: tuple[Request, ...]
    privacy: PrivacyTable
    schedule: Schedule
    ask: Ask | Literal["auto"]
    # How its months leave the day of its start, if they do. It can then be a pin, but not planned.
    drift: str = ""

    @property
    def questions(self) -> tuple[Question, ...]:
        return tuple(request.question for request in self.requests)

    @property
    def descriptions(self) -> dict[str, str]:
        """By the question's name. They are no part of the terms, and are not signed."""
        return {each.question.name: each.description for each in self.requests if each.description}

    @property
    def has_decoys(self) -> bool:
        return self.privacy.decoys != "off" and not self.privacy.is_local

    @property
    def unstated_crowd(self) -> str | None:
        """What in it needs an honest crowd, if it does not say that it counts on one."""
        if self.privacy.states_decoys:
            return None
        uses = {
            "secure aggregation": self.secure,
            "sample_rate": self.privacy.sample_rate < 1,
            "honest_fraction": self.privacy.honest_fraction < 1,
        }
        return next((name for name, used in uses.items() if used), None)

    @property
    def slots(self) -> int | None:
        """How many questions a person answers; None if the planner may choose."""
        count = len(self.requests)
        if isinstance(self.ask, int):
            return min(self.ask, count)
        return {"auto": None, "one": 1, "all": count}[self.ask]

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
            decoys=self.privacy.decoys if self.has_decoys else "off",
            per=self.privacy.per,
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
        return any(isinstance(each, VectorQuestion) and each.secure for each in self.questions)

    @property
    def ceiling(self) -> float:
        """The most local epsilon for a round."""
        if self.secure:
            return self.privacy.local_epsilon or MAX_LOCAL_EPSILON * MAX_VECTOR_DIMENSION
        return self.privacy.local_epsilon or self.privacy.ceiling

    @property
    def as_stated(self) -> Self:
        """A file that lacks its `decoys = "off"` can be read, as a pin is, but not planned."""
        return self.with_privacy(decoys="off") if self.unstated_crowd else self

    def terms(
        self, questionnaire: Questionnaire, epsilon: float, decoys: tuple[QuestionDecoys, ...] = ()
    ) -> Terms:
        return Terms(self.name, questionnaire, self.promise(epsilon), self.schedule, decoys)

    def with_privacy(self, **keys: object) -> Self:
        return replace(self, privacy=self.privacy.model_copy(update=keys))

    def with_epsilon(self, epsilon: float) -> Self:
        """Return the same task with another promise."""
        if self.has_decoys:
            return self.with_privacy(epsilon=epsilon)
        if self.privacy.is_local:
            each_round = epsilon / self.schedule.rounds / LOCAL_MARGIN**2
            return self.with_privacy(local_epsilon=each_round, max_local_epsilon=None)
        # A stated local epsilon above the default ceiling has raised it, and it stays raised.
        ceiling = self.privacy.max_local_epsilon or max(
            self.privacy.ceiling, DEFAULT_MAX_LOCAL_EPSILON
        )
        changes = dict.fromkeys(_TARGETS) | {"epsilon": epsilon, "max_local_epsilon": ceiling}
        return self.with_privacy(**changes)

    def with_min_batch(self, clients: int) -> Self:
        return replace(self, schedule=replace(self.schedule, min_batch=clients, close_at=None))


def rounded_promise(epsilon: float) -> float:
    """Round up to four digits the epsilon of a file that states none."""
    return float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(epsilon))


@contextmanager
def located(place: object) -> Iterator[None]:
    """Say where any InputError from the block arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def parse_task_file(
    path: Path, fit: Fitting | None = None, *, as_written: bool = False
) -> TaskFile:
    """Raises InputError, naming the file, the key and the remedy.

    `as_written` adds no value that the file does not list.
    """
    if path.is_file() and path.stat().st_size > MAX_TASK_BYTES:
        raise InputError(f"{path} is over {MAX_TASK_BYTES // MIB} MiB; is it a task file?")
    content = read_toml(path)
    with located(path):
        file = parse(FileTable, content)
        with located("name"):
            check_name(file.name, "task")
        privacy = parse(PrivacyTable, file.privacy, "privacy.")
        collection = parse(CollectionTable, file.collection, "collection.")
        parse(BreakdownsTable, {"by": file.by})
        requests: list[Request] = []
        events = takes_events(file.question, standing=bool(privacy.per and collection.period))
        for position, written in enumerate(file.question, start=1):
            table, name = with_default_by(written, file.by), written.get("name")
            place = f"question {repr(name[:64]) if isinstance(name, str) else position}"
            inherits = " (with the file's `by`, unless it says by = {})" * (table != written)
            with located(place + inherits):
                requests.append(
                    read_question(
                        table, path.parent, privacy, fit, events=events, as_written=as_written
                    )
                )
            with located(place):
                if any(earlier.question.name == name for earlier in requests[:-1]):
                    raise InputError("an earlier question has this name; rename one")
        with located("[collection]"):
            schedule = _schedule(collection, privacy.per, events=events)
        task_file = TaskFile(
            path=path,
            name=file.name,
            requests=tuple(requests),
            privacy=privacy,
            schedule=schedule,
            ask=collection.ask if len(requests) > 1 else "all",
            drift=_drift(collection.start, schedule, privacy.per) if collection.start else "",
        )
        with located("[privacy]"):
            _check_privacy(task_file.as_stated)
        check_together(task_file.questions)
        task_file.as_stated.promise(1.0)
    return task_file


def _drift(start: datetime, schedule: Schedule, per: Duration | None) -> str:
    periods = Duration(months=schedule.period_months)
    if per:
        return drift(start, periods) or drift(start, per)
    lifetime = Duration(months=schedule.lifetime_months)
    return drift(start, periods, schedule.rounds) or drift(start, lifetime, 1)


def _schedule(collection: CollectionTable, per: Duration | None, *, events: bool) -> Schedule:
    period, grace = collection.period, collection.grace
    if grace is None:
        grace = Duration(_usual_grace_ms(period.longest_ms, events=events) if period else 0)
    schedule = Schedule(
        min_batch=collection.min_batch,
        rounds=collection.rounds,
        close_at=collection.close_at,
        start_ms=moment_ms(collection.start) if collection.start else None,
        period_ms=None if period is None or period.months else period.ms,
        period_months=period.months if period else 0,
        grace_ms=grace.ms,
        grace_months=grace.months,
        **collection.expires,
    )
    if events and period and not grace:
        raise InputError("summaries of events are sent after their period; give a grace above 0")
    if per is None:
        return schedule
    if "rounds" in collection.model_fields_set:
        raise InputError("a task with privacy.per runs until it is stopped; remove rounds")
    rounds = periods_in(per, schedule.period)
    if rounds > MAX_ROUNDS:
        raise InputError(
            f"a window has at most {MAX_ROUNDS:,} periods; shorten privacy.per or lengthen period"
        )
    return replace(schedule, rounds=rounds)


def _usual_grace_ms(period_ms: int, *, events: bool) -> int:
    if not events:
        return min(period_ms // 10, _LONGEST_DEFAULT_GRACE_MS)
    shortest, longest = _DEFAULT_EVENT_GRACES_MS
    return min(max(period_ms // 4, shortest), longest)


def _check_privacy(task_file: TaskFile) -> None:
    privacy = task_file.privacy
    given = [key for key in _TARGETS if getattr(privacy, key) is not None]
    if task_file.has_decoys:
        if privacy.epsilon is None:
            raise InputError("decoys are fitted to a promise; give epsilon, such as epsilon = 1.0")
        given.remove("epsilon")
    elif "max_decoys" in privacy.model_fields_set and privacy.is_local:
        raise InputError("max_decoys needs decoys, which need an epsilon; add that, or remove it")
    elif task_file.honest_clients < 1:
        raise InputError("honest_fraction × min_batch must be at least 1; raise either")
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each decide the other; keep one of them")
    if not (given or privacy.epsilon) and not all(request.fixed for request in task_file.requests):
        raise InputError("give epsilon, such as epsilon = 1.0, or else local_epsilon")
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
