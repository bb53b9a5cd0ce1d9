"""A release's figures, each with its weight and the parts of its error."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from rrproto.analysis.sums import CLEAR, Headcount, Quadratic
from rrproto.protocol.release import BLANKS, OUTSIDE, Z_95, Figures, meaning_of

Kind: TypeAlias = Literal[
    "share",
    "conversion",
    "mean",
    "coordinate",
    "group_share",
    "missing",
    "unreadable",
    "below_min",
    "above_max",
]


class Observation(NamedTuple):
    """One figure of one round."""

    kind: Kind
    group: Mapping[str, str]
    value: str
    # Raw, and so of use even where the figure is unsupported.
    headcount: Headcount
    total: float
    squares: float  # of a number; NaN where the release does not tell
    variance: Quadratic
    permanent_variance: float  # the part of `variance` that may repeat in every round
    has_sums: bool  # if not, these are worked out from the figure
    # As published.
    estimate: float
    adjusted: float
    stderr: float
    low: float
    high: float
    # Whether it repeats, for one breakdown alone, people who are in other observations.
    marginal: bool = False
    # Only figures with the same value and meaning are pooled or compared.
    meaning: str = ""

    @property
    def people(self) -> float:
        return self.headcount.people

    @property
    def supported(self) -> bool:
        return not self.headcount.unsupported

    @property
    def fresh_variance(self) -> Quadratic:
        """The part of the error that each round draws anew."""
        return self.variance.plus(Quadratic(self.permanent_variance), -1)


def observations(question: Figures, contributors: int) -> Iterator[Observation]:
    """Yield every share and mean, but for the `marginal` ones. Its lists may be lazy."""
    return _observations(question, question, contributors)


def _observations(question: Figures, whole: Figures, contributors: int) -> Iterator[Observation]:
    """`question` is `whole`, or its marginal part."""
    reader = _Reader(question, whole, contributors)
    shares = map(reader.share, chain(question.get("overall", ()), question.get("estimates", ())))
    if "steps" in whole or "bits" in whole:
        shares_and_conversions = chain(shares, map(_conversion, question.get("conversions", ())))
        for seen in shares_and_conversions:
            yield seen._replace(meaning=meaning_of(whole, seen.value))
    else:
        yield from shares
    means: Any = chain(
        [question["mean"]] if "mean" in question else [], question.get("group_means", ())
    )
    for mean in means:
        if isinstance(mean["estimate"], int | float):
            yield reader.mean(mean)
        else:
            yield from reader.coordinates(mean)
    for size in question.get("groups", ()):
        yield _published("group_share", size, contributors, size["estimate"])
    for kind in BLANKS:
        if blank := question.get(kind):
            yield _published(kind, blank, contributors, blank["estimate"])
    yield from outside(question, contributors)


def marginal_observations(question: Figures, contributors: int) -> Iterator[Observation]:
    for seen in _observations(question.get("marginal", {}), question, contributors):
        yield seen._replace(marginal=True)


def outside(question: Figures, contributors: int) -> Iterator[Observation]:
    """Yield the shares of the contributors whose number was outside the range."""
    for kind in OUTSIDE:
        if share := question.get(kind):
            yield _published(kind, share, contributors, share["estimate"])


class _Reader:
    """Turns the entries of one question into observations."""

    def __init__(self, question: Figures, whole: Figures, contributors: int) -> None:
        self._contributors = contributors
        self._discovers = "false_discovery_level" in question and "bits" not in question
        self._barely_found = _barely_found(whole) if "bits" in whole else set()
        self._sums = {_group(each): each for each in question.get("sums", ())}
        sizes = () if self._sums else question.get("groups", ())
        self._sizes = {_group(size): size for size in sizes}
        blanks = [question[kind] for kind in BLANKS if kind in question]
        self._answering = contributors * (1 - max(sum(each["estimate"] for each in blanks), 0))
        self._answering_stderr = sum(each["stderr"] for each in blanks)

    def share(self, entry: Mapping[str, Any]) -> Observation:
        estimate = entry["share"]
        if sums := entry.get("sums") or self._sums.get(_group(entry)):
            return _raw("share", entry, estimate, entry["count"], sums)
        if entry["value"] in self._barely_found or (self._discovers and not _is_clear(entry)):
            # Luck may be why it is listed, and would lean the same way in every such round.
            entry = {**entry, "permanent_stderr": entry["stderr"]}
        people = entry["count"] / estimate if estimate else self._people(entry)
        return _published("share", entry, people, estimate, self._size_stderr(entry))

    def mean(self, entry: Mapping[str, Any]) -> Observation:
        estimate = entry["estimate"]
        if sums := self._sums.get(_group(entry)):
            return _raw("mean", entry, estimate, sums["total"], sums)
        people = entry["count"] if "count" in entry else self._people(entry)
        seen = _published("mean", entry, people, estimate, self._size_stderr(entry))
        if "population_stderr" not in entry:
            return seen
        spread = max((entry["population_stderr"] ** 2 - entry["stderr"] ** 2) * people, 0)
        return seen._replace(squares=people * (spread + estimate**2))

    def coordinates(self, mean: Mapping[str, Any]) -> Iterator[Observation]:
        stderr = mean["stderr"]
        for position, x in enumerate(mean["estimate"]):
            ends = {"low": x - Z_95 * stderr, "high": x + Z_95 * stderr}
            entry = {**mean, "value": str(position), **ends}
            yield _published("coordinate", entry, self._contributors, x)

    def _people(self, entry: Mapping[str, Any]) -> float:
        """Stand in for an entry's own count, as if every group answered equally often."""
        size = self._sizes.get(_group(entry))
        return self._answering * (size["estimate"] if size else 1)

    def _size_stderr(self, entry: Mapping[str, Any]) -> float:
        size = self._sizes.get(_group(entry))
        return self._contributors * (size["stderr"] if size else self._answering_stderr)


def _conversion(entry: Mapping[str, Any]) -> Observation:
    entry = {**entry, "value": entry["step"]}
    if sums := entry.get("sums"):
        return _raw("conversion", entry, entry["estimate"], sums["total"], sums)
    return _published("conversion", entry, entry["count"], entry["estimate"])


def _is_clear(entry: Mapping[str, Any]) -> bool:
    return bool(entry["share"] >= CLEAR * entry["stderr"])


def _barely_found(signature: Figures) -> set[str]:
    """Return the buckets that were found, but are clear neither of everybody nor in any group."""
    entries = chain(signature.get("overall", ()), signature.get("estimates", ()))
    found = [entry for entry in entries if entry.get("found")]
    return {each["value"] for each in found} - {each["value"] for each in filter(_is_clear, found)}


def _group(entry: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """With the names, since two breakdowns may have a value in common."""
    return tuple(entry["group"].items()) if "group" in entry else ()


def _raw(
    kind: Kind, entry: Mapping[str, Any], estimate: float, total: float, sums: Mapping[str, Any]
) -> Observation:
    people, lasting = sums["people"], sums.get("empty_permanent_variance", 0)
    supported = "unsupported" not in entry
    empty = sums["empty_variance"] - lasting, math.sqrt(lasting)
    permanent = (people * entry.get("permanent_stderr", 0)) ** 2
    return Observation(
        *(kind, entry.get("group", {}), entry.get("value", "")),
        Headcount(1, int(not supported), 0, people, *empty, sums["step"]),
        *(total, sums.get("squares", math.nan)),
        Quadratic(*sums["mean_variance" if kind == "mean" else "share_variance"]),
        permanent if supported else sums.get("permanent_variance", 0),
        *(True, estimate, entry.get("adjusted", estimate)),
        *(entry["stderr"], entry["low"], entry["high"]),
    )


def _published(
    kind: Kind, entry: Mapping[str, Any], people: float, estimate: float, people_stderr: float = 0
) -> Observation:
    lost = int("unsupported" in entry or people <= 0)
    return Observation(
        *(kind, entry.get("group", {}), entry.get("value", "")),
        Headcount(1, lost, lost, people, people_stderr**2),
        *(people * estimate, math.nan, Quadratic((people * entry["stderr"]) ** 2)),
        (people * entry.get("permanent_stderr", 0)) ** 2,
        *(False, estimate, entry.get("adjusted", estimate)),
        *(entry["stderr"], entry["low"], entry["high"]),
    )
