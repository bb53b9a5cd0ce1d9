"""Differences between groups or between rounds, for the population that users are drawn from.

docs/analysis.md derives the variances.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias, TypedDict

from rrproto.analysis.doubts import Doubts
from rrproto.analysis.groups import Contrast, Side, read_groups
from rrproto.analysis.observations import Z_95, Kind, Observation, observations
from rrproto.analysis.selecting import question_of
from rrproto.errors import InputError
from rrproto.presentation.words import counted
from rrproto.protocol.release import QuestionRelease, Release

_Key: TypeAlias = tuple[Kind, str]

_NAMED_GROUPS = 4
_PERSISTENCE = (
    "Releases cannot show how far the same people's answers persist from round to round, so the "
    "intervals allow for the worst case, and are usually wider than they need be."
)
_REVISED = (
    "The question's values changed between these rounds. Each is compared over the rounds that "
    "list it, and one that stands for all others no longer means the same."
)
_UNLISTED = "Rounds that do not list both groups, or a value, are left out of its row."
_NO_SPREAD = (
    "An earlier version stored this mean without its spread over people, so its difference has "
    "no interval and no p-value."
)


class Difference(TypedDict):
    """The second side's figure minus the first's, with its 95% interval."""

    value: str
    statistic: Literal["share", "mean"]
    first: float
    second: float
    estimate: float
    stderr: float | None
    low: float | None
    high: float | None
    p_value: float | None


class Compared(TypedDict):
    """What one side of a comparison holds."""

    rounds: int
    reports: int
    opened_at: str
    closed_at: str


class Comparison(TypedDict):
    """What `rrproto compare --json` prints."""

    question: str
    first: Compared
    second: Compared
    differences: list[Difference]
    notes: list[str]


def compare_groups(releases: Iterable[Release], name: str, texts: Sequence[str]) -> Comparison:
    """Compare two groups in each round, and pool the differences."""
    rounds = _Rounds(releases, name, "the selection")
    pooled: dict[_Key, tuple[_Pooled, _Pooled]] = defaultdict(lambda: (_Pooled(), _Pooled()))
    groups = None
    for question, contributors in rounds:
        listed = _some_groups(question)
        if groups is None and (breakdowns := _breakdowns(question, texts)):
            groups = read_groups(texts, breakdowns)
        for key, contrast in _contrasts(question, contributors, groups or ({}, {})).items():
            first, second = contrast.sides
            if not (groups and first.listed and second.listed):
                continue
            # The same weight on both sides (Mantel and Haenszel 1959), so that a change in who
            # gets which arm cannot pass for an effect.
            weight = fresh = 0.0
            if first.people and second.people:
                weight, fresh = (
                    1 / (1 / first.people + 1 / second.people),
                    contrast.fresh_variance(),
                )
            pooled[key][0].add(key, first, weight, fresh)
            pooled[key][1].add(key, second, weight, 0)
    if groups is None:
        raise InputError(f"{name!r} has no such breakdown; {listed}")
    if not pooled:
        raise InputError(f"no round of {name!r} has both {texts[0]!r} and {texts[1]!r}; {listed}")
    return _comparison(rounds, rounds, pooled)


def compare_rounds(first: Iterable[Release], second: Iterable[Release], name: str) -> Comparison:
    """Compare everybody in some rounds with everybody in others."""
    sides = _Rounds(first, name, "the first side"), _Rounds(second, name, "the second side")
    pooled: dict[_Key, tuple[_Pooled, _Pooled]] = defaultdict(lambda: (_Pooled(), _Pooled()))
    for position, rounds in enumerate(sides):
        for question, contributors in rounds:
            for seen in _comparable(question, contributors):
                if not seen.group:
                    (side := Side()).add(seen)
                    key = seen.kind, seen.value
                    pooled[key][position].add(key, side, side.people, seen.fresh_variance)
    return _comparison(*sides, pooled)


class _Rounds:
    """Yields a question from each release that has it, and remembers which those were."""

    def __init__(self, releases: Iterable[Release], name: str, called: str) -> None:
        self._releases = releases
        self._called = called
        self.name = name
        self.discovers = False
        self.doubts = Doubts()
        self.summary: Compared = {"rounds": 0, "reports": 0, "opened_at": "", "closed_at": ""}

    def __iter__(self) -> Iterator[tuple[QuestionRelease, int]]:
        for release in self._releases:
            question = question_of(release, self.name)
            if question and self.doubts.add(question, release):
                self.discovers |= "false_discovery_level" in question
                self.summary["rounds"] += 1
                self.summary["reports"] += release["reports"]
                self.summary["opened_at"] = self.summary["opened_at"] or release["opened_at"]
                self.summary["closed_at"] = release["closed_at"]
                yield question, release["reports"]
        if cause := self.doubts.cause:
            raise InputError(
                f"{self._called} has no supported figure of {self.name!r}: {cause}; choose other "
                "rounds"
            )
        if not self.summary["rounds"]:
            raise InputError(
                f"{self._called} has no published round with a question {self.name!r}; "
                "`rrproto results` shows the rounds and their questions"
            )


@dataclass
class _Pooled:
    """Weighted sums of one side's figure over rounds."""

    listed: int = 0
    weight: float = 0
    total: float = 0
    # These may repeat in every round, so they add up as they are.
    sampling_stderr: float = 0
    permanent_stderr: float = 0
    fresh_stderrs: list[float] = field(default_factory=list)

    def add(self, key: _Key, side: Side, weight: float, fresh_variance: float) -> None:
        self.listed += 1
        if weight:
            self.weight += weight
            self.total += weight * side.estimate
            self.sampling_stderr += weight * side.sampling_stderr(is_share=key[0] == "share")
            self.permanent_stderr += weight * math.sqrt(side.permanent_variance) / side.people
            self.fresh_stderrs.append(weight * math.sqrt(fresh_variance))

    @property
    def estimate(self) -> float:
        return self.total / self.weight

    @property
    def stderr(self) -> float:
        fresh = math.hypot(*self.fresh_stderrs)
        if len(self.fresh_stderrs) < self.listed:
            fresh = sum(self.fresh_stderrs)  # as in a roll-up, noise chose which rounds count
        return math.hypot(fresh, self.sampling_stderr, self.permanent_stderr) / self.weight


def _comparable(question: QuestionRelease, contributors: int) -> Iterator[Observation]:
    for seen in observations(question, contributors):
        if seen.kind == "coordinate":
            raise InputError("only shares and the means of numbers can be compared, not vectors")
        if seen.kind in ("share", "mean"):
            yield seen


def _breakdowns(question: QuestionRelease, texts: Sequence[str]) -> list[str]:
    """Return a round's breakdowns, unless it is from before one that the texts name was added."""
    names = list(next(iter(question.get("groups", ())), {"group": {}})["group"])
    named = all(text.startswith(tuple(f"{name}=" for name in names)) for text in texts)
    return names if named else []


def _some_groups(question: QuestionRelease) -> str:
    names = [
        repr("; ".join(map("=".join, size["group"].items())))
        for size in islice(question.get("groups", ()), _NAMED_GROUPS)
    ]
    return f"its groups include {', '.join(names)}" if names else "it has no `by` in its task file"


def _contrasts(
    question: QuestionRelease, contributors: int, groups: Sequence[Mapping[str, str]]
) -> dict[_Key, Contrast]:
    unasked = max(contributors / max(question["reports"], 1) - 1, 0)
    contrasts: dict[_Key, Contrast] = defaultdict(lambda: Contrast(unasked))
    for seen in _comparable(question, contributors):
        contrasts[seen.kind, seen.value].add(seen, groups)
    return contrasts


def _comparison(
    first: _Rounds, second: _Rounds, pooled: Mapping[_Key, tuple[_Pooled, _Pooled]]
) -> Comparison:
    counts = first.summary["rounds"], second.summary["rounds"]
    partly = {key for key, (a, b) in pooled.items() if (a.listed, b.listed) != counts}
    # A string is listed only where it stands out, so some of its rounds would overstate it.
    left_out = partly if first.discovers or second.discovers else set()
    differences = [
        _difference(key, a, b, same_people=first is not second)
        for key, (a, b) in sorted(pooled.items(), key=lambda pair: pair[0][0] != "mean")
        if a.weight and b.weight and key not in left_out
    ]
    notes = [_PERSISTENCE] if first is not second or counts[0] > 1 else []
    if partly - left_out and first is not second:
        notes.append(_REVISED)
    elif partly - left_out:
        notes.append(_UNLISTED)
    for doubts in (first.doubts,) if first is second else (first.doubts, second.doubts):
        if doubts.left_out:
            rounds = counted(doubts.left_out, "unsupported round")
            notes.append(f"Left out: {rounds}, since {doubts.why_left_out}.")
    if unmatched := len(pooled) - len(differences):
        notes.append(f"Left out, since a side has no estimate: {unmatched:,} of the figures.")
    if any(each["stderr"] is None for each in differences):
        notes.append(_NO_SPREAD)
    return {
        "question": first.name,
        "first": first.summary,
        "second": second.summary,
        "differences": differences,
        "notes": notes,
    }


def _difference(key: _Key, first: _Pooled, second: _Pooled, *, same_people: bool) -> Difference:
    is_share, estimate = key[0] == "share", second.estimate - first.estimate
    variance = first.stderr**2 + second.stderr**2
    if same_people:
        opposition = _most_opposition(first.estimate, second.estimate) if is_share else 1
        both = first.sampling_stderr / first.weight * second.sampling_stderr / second.weight
        variance += 2 * opposition * both
    stderr = math.sqrt(variance)
    known = stderr > 0  # and so not NaN
    return {
        "value": key[1] if is_share else "mean",
        "statistic": "share" if is_share else "mean",
        "first": first.estimate,
        "second": second.estimate,
        "estimate": estimate,
        "stderr": stderr if known else None,
        "low": estimate - Z_95 * stderr if known else None,
        "high": estimate + Z_95 * stderr if known else None,
        "p_value": math.erfc(abs(estimate) / stderr / math.sqrt(2)) if known else None,
    }


def _most_opposition(first: float, second: float) -> float:
    """Return how far below 0 the correlation of two yes/no answers with these shares can be."""
    if not (0 < first < 1 and 0 < second < 1):
        return 0
    odds = first * second / ((1 - first) * (1 - second))
    return math.sqrt(min(odds, 1 / odds))
