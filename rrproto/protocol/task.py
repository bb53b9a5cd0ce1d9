"""A task, validated. Whoever holds one of these objects need not check it again."""

import math
import re
from dataclasses import dataclass, field
from fractions import Fraction

from rrproto.errors import InputError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.limits import MAX_CLIENTS, MAX_NAME_LENGTH, MAX_ROUNDS
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomness import CERTAIN

# Far enough for any schedule, and near enough that sums of times are still dates.
MAX_TIME_MS = 500 * 365 * 86_400_000


def check_name(name: str, kind: str) -> None:
    """Raise InputError unless `name` is safe in a command, a URL, a log and a metric."""
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(
            f"a {kind}'s name is 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '_', '-' or '.', "
            "and starts with no '-' or '.'"
        )


@dataclass(frozen=True, kw_only=True)
class Promise:
    """What a task costs over all its rounds, and what that rests on."""

    epsilon: float
    delta: float
    budget: str = "default"
    honest_fraction: float = 1.0
    sample_weight: int = CERTAIN
    publish_epsilon: float | None = None

    def __post_init__(self) -> None:
        check_name(self.budget, "budget")
        if not 0 < self.epsilon < math.inf:
            raise InputError("epsilon must be a finite number above 0")
        if not 0 < self.delta < 1:
            raise InputError("delta must lie between 0 and 1")
        if not 0 < self.honest_fraction <= 1:
            raise InputError("honest_fraction must be above 0 and at most 1")
        if not 0 < self.sample_weight <= CERTAIN:
            raise InputError("sample_rate must be above 0 and at most 1")
        if self.publish_epsilon is not None and not 0 < self.publish_epsilon < math.inf:
            raise InputError("publish_epsilon must be a finite number above 0")

    @property
    def sample_rate(self) -> float:
        return self.sample_weight / CERTAIN

    def honest_among(self, contributors: int) -> int:
        """How many of these contributors the promise counts on."""
        # Through the decimal, so that 0.29 of 100 is 29 and not 28.
        return math.floor(Fraction(repr(self.honest_fraction)) * contributors)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When rounds end. Without a start, the task starts when the shuffler admits it."""

    min_batch: int
    rounds: int = 1
    close_at: int | None = None
    start_ms: int | None = None
    period_ms: int | None = None
    grace_ms: int = 0
    expires_at_ms: int | None = None
    lifetime_ms: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.min_batch <= MAX_CLIENTS:
            raise InputError(f"min_batch must be from 1 to {MAX_CLIENTS:,}")
        if not 1 <= self.rounds <= MAX_ROUNDS:
            raise InputError(f"a task has 1 to {MAX_ROUNDS:,} rounds")
        if self.close_at is not None and not self.min_batch <= self.close_at <= MAX_CLIENTS:
            raise InputError(f"close_at must be from min_batch to {MAX_CLIENTS:,}")
        times = [
            ("start", self.start_ms),
            ("period", self.period_ms),
            ("grace", self.grace_ms or None),
            ("expires", self.expires_at_ms),
            ("expires", self.lifetime_ms),
        ]
        for key, time_ms in times:
            if time_ms is not None and not 0 < time_ms <= MAX_TIME_MS:
                raise InputError(f"{key} must be above 0 and within 500 years")
        if self.expires_at_ms and self.start_ms and self.expires_at_ms <= self.start_ms:
            raise InputError("expires must be later than start")

    def span_ms(self, admitted_at_ms: int) -> tuple[int, int | None]:
        """When a task admitted at this time starts, and when it expires."""
        start_ms = self.start_ms or admitted_at_ms
        return start_ms, start_ms + self.lifetime_ms if self.lifetime_ms else self.expires_at_ms


@dataclass(frozen=True)
class Terms:
    """All of a task but its keys: what a planner makes of a task file."""

    name: str
    questionnaire: Questionnaire
    promise: Promise
    schedule: Schedule

    def __post_init__(self) -> None:
        check_name(self.name, "task")
        if self.honest_clients < 1:
            raise InputError("honest_fraction × min_batch must be at least 1")
        if self.questionnaire.masked_bytes and self.promise.sample_weight < CERTAIN:
            # One draw would decide all coordinates at once, which the bound does not cover.
            raise InputError("secure aggregation cannot be combined with sample_rate")
        if self.promise.publish_epsilon is not None:
            self.questionnaire.check_noise(self.promise.publish_epsilon)

    @property
    def honest_clients(self) -> int:
        """The batch size at which the promise is computed."""
        return self.promise.honest_among(self.schedule.min_batch)

    @property
    def local_epsilon_total(self) -> float:
        return self.questionnaire.local_epsilon * self.schedule.rounds


@dataclass(frozen=True)
class Task:
    """Terms that an analyzer signed, with each round's public key."""

    id: TaskId
    terms: Terms
    round_keys: tuple[bytes, ...] = field(repr=False)
