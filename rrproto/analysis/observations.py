"""A release's figures, each with its weight and the parts of its error."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from statistics import NormalDist
from typing import Any, Literal, NamedTuple, TypeAlias

from rrproto.presentation.support import Support
from rrproto.protocol.release import BLANKS, QuestionRelease

Z_95 = NormalDist().inv_cdf(0.975)

Kind: TypeAlias = Literal["share", "mean", "coordinate", "group_share", "missing", "unreadable"]


class Observation(NamedTuple):
    """One figure of one round."""

    kind: Kind
    group: Mapping[str, str]
    value: str
    supported: bool
    people: float  # whom it is about
    estimate: float
    adjusted: float
    stderr: float
    permanent_stderr: float
    low: float
    high: float
    # The variance of one person's answer, where the release tells it.
    spread: float | None

    @property
    def fresh_variance(self) -> float:
        """The part of the error that each round draws anew."""
        return max(self.stderr**2 - self.permanent_stderr**2, 0)


def observations(question: QuestionRelease, contributors: int) -> Iterator[Observation]:
    """Yield every share and mean. A question's lists are only iterated, so they may be lazy."""
    support, sizes = Support(question), _Sizes(question, contributors)
    for share in chain(question.get("overall", ()), question.get("estimates", ())):
        estimate = share["share"]
        people = share["count"] / estimate if estimate else sizes.answering(share)
        bounded = min(max(estimate, 0), 1)
        supported = support.of_answers(share)
        yield _observed("share", share, supported, people, estimate, bounded * (1 - bounded))
    means: Any = chain(
        [question["mean"]] if "mean" in question else [], question.get("group_means", ())
    )
    for mean in means:
        if isinstance(mean["estimate"], int | float):
            yield _mean(mean, support.of_answers(mean), sizes)
        else:
            yield from _coordinates(mean, support.of_answers(mean), contributors)
    for size in question.get("groups", ()):
        yield _observed("group_share", size, support.of_size(size), contributors, size["estimate"])
    for kind in BLANKS:
        if blank := question.get(kind):
            yield _observed(kind, blank, support.of_size(blank), contributors, blank["estimate"])


def _mean(mean: Mapping[str, Any], supported: bool, sizes: "_Sizes") -> Observation:
    people = mean["count"] if "count" in mean else sizes.answering(mean)
    spread = None
    if "population_stderr" in mean:
        spread = max((mean["population_stderr"] ** 2 - mean["stderr"] ** 2) * people, 0)
    return _observed("mean", mean, supported, people, mean["estimate"], spread)


def _coordinates(mean: Mapping[str, Any], supported: bool, people: int) -> Iterator[Observation]:
    reach = Z_95 * mean["stderr"]
    for position, x in enumerate(mean["estimate"]):
        entry = {
            "value": str(position),
            "stderr": mean["stderr"],
            "low": x - reach,
            "high": x + reach,
        }
        yield _observed("coordinate", entry, supported, people, x)


def _observed(
    kind: Kind,
    entry: Mapping[str, Any],
    supported: bool,
    people: float,
    estimate: float,
    spread: float | None = None,
) -> Observation:
    return Observation(
        kind,
        entry.get("group", {}),
        entry.get("value", ""),
        supported and people > 0,
        people,
        estimate,
        entry.get("adjusted", estimate),
        entry["stderr"],
        entry.get("permanent_stderr", 0.0),
        entry["low"],
        entry["high"],
        spread,
    )


class _Sizes:
    """Stands in for an entry's own count, as if every group answered equally often."""

    def __init__(self, question: QuestionRelease, contributors: int) -> None:
        self._question = question
        blank = sum(question[kind]["estimate"] for kind in BLANKS if kind in question)
        self._answering = contributors * (1 - max(blank, 0))

    def answering(self, entry: Mapping[str, Any]) -> float:
        if "group" not in entry:
            return self._answering
        return self._answering * self._shares[tuple(entry["group"].values())]

    @cached_property
    def _shares(self) -> dict[tuple[str, ...], float]:
        return {
            tuple(size["group"].values()): size["estimate"] for size in self._question["groups"]
        }
