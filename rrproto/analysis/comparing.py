"""Differences between groups or between rounds, for the population that users are drawn from.

docs/reference/mechanisms.md derives the variances.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal, NotRequired, TypeAlias, TypedDict, cast

from rrproto.analysis.buckets import Buckets, beyond_luck, coincidence_note
from rrproto.analysis.doubts import Doubts
from rrproto.analysis.groups import Contrast, Coupling, Side, most_opposition, read_groups
from rrproto.analysis.observations import (
    Kind,
    Observation,
    marginal_observations,
    observations,
    outside,
)
from rrproto.analysis.pools import Pool
from rrproto.analysis.quantiles import QuantileContrast
from rrproto.analysis.selecting import breakdowns_of, question_of
from rrproto.analysis.sums import Headcount, Quadratic, score_ends, within_range
from rrproto.errors import InputError
from rrproto.estimation.intervals import share_spread
from rrproto.protocol.clamping import is_clamped
from rrproto.protocol.release import FEW_CANDIDATES, QuestionRelease, Release, meaning_of
from rrproto.rounding import counted

# A figure's kind, value and meaning.
_Key: TypeAlias = tuple[Kind, str, str]

_NAMED_GROUPS = 4
_ORDER = ("mean", "quantile", "share", "conversion")
_PERSISTENCE = (
    "Releases cannot show how far the same people's answers persist from round to round, so the "
    "intervals allow for the worst case, and are usually wider than they need be."
)
_REVISED = (
    "The question's values changed between these rounds. Each is compared over the rounds that "
    "list it, and one that stands for all others no longer means the same."
)
_UNLISTED = "Rounds that do not list both groups, or a value, are left out of its row."
_NO_SUMS = (
    "An earlier version stored some of these rounds without the raw counts of their smallest "
    "groups, and a sum of the others would be biased. Compare groups or rounds that all have "
    "estimates."
)
_CLAMPED = (
    "Some numbers were outside the range and count as its min or max, so this compares clamped "
    "means. The true ones may differ by more or less."
)
_QUANTILES = (
    "Quantiles are read off bins, and one outside the range counts as its min or max. Each "
    "p-value holds however the numbers lie in a bin; a difference is less sure where they bunch."
)
_SOME_HISTOGRAMS = "Quantiles are over the rounds that have the raw counts of their bins."
_NO_SPREAD = (
    "An earlier version stored this mean without its spread over people, so its difference has "
    "no interval and no p-value."
)


class Difference(TypedDict):
    """The second side's figure minus the first's, with its 95% interval."""

    # A quantile's is its level, and a conversion's the step that it leads to.
    value: str
    statistic: Literal["share", "mean", "quantile", "conversion"]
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
    # Of a signature: the candidates in each bucket that has any.
    names: NotRequired[dict[str, list[str]]]


def compare_groups(releases: Iterable[Release], name: str, texts: Sequence[str]) -> Comparison:
    """Compare two groups in each round, and pool the differences."""
    rounds = _Rounds(releases, name, "the selection")
    pooled: dict[_Key, tuple[_Pooled, _Pooled]] = defaultdict(lambda: (_Pooled(), _Pooled()))
    groups, quantiles = None, QuantileContrast()
    for question, contributors in rounds:
        listed = _some_groups(question)
        if groups is None and (breakdowns := _breakdowns(question, texts)):
            groups = read_groups(texts, breakdowns)
        quantiles.add_groups(question, contributors, groups or ({}, {}))
        for key, contrast in _contrasts(question, contributors, groups or ({}, {})).items():
            first, second = contrast.sides
            if not (groups and first.headcount.cells and second.headcount.cells):
                continue
            if "bits" in question and (first.headcount.unsupported or second.headcount.unsupported):
                # It has no raw sums, and a group's size is all but independent of a bucket.
                pooled.setdefault(key, (_Pooled(), _Pooled()))
                continue
            # Each side's counts weigh as the other's people (after Mantel and Haenszel 1959), so
            # that a change in who gets which arm cannot pass for an effect. No weight divides by
            # a noisy count.
            weights = [side.headcount.people / max(contributors, 1) for side in (second, first)]
            coupling = contrast.coupling()
            pairs = math.prod(weights) * first.headcount.cells * second.headcount.cells
            for pool, side, weight in zip(pooled[key], contrast.sides, weights, strict=True):
                pool.add(side, weight, coupling)
                pool.between = pool.between.plus(coupling.figure, pairs)
    if groups is None:
        raise InputError(f"{name!r} has no such breakdown; {listed}")
    if not pooled:
        raise InputError(f"no round of {name!r} has both {texts[0]!r} and {texts[1]!r}; {listed}")
    return _comparison(rounds, rounds, pooled, quantiles)


def compare_rounds(first: Iterable[Release], second: Iterable[Release], name: str) -> Comparison:
    """Compare everybody in some rounds with everybody in others."""
    sides = _Rounds(first, name, "the first side"), _Rounds(second, name, "the second side")
    pooled: dict[_Key, tuple[_Pooled, _Pooled]] = defaultdict(lambda: (_Pooled(), _Pooled()))
    quantiles = QuantileContrast()
    for position, rounds in enumerate(sides):
        for question, contributors in rounds:
            quantiles.add_round(question, position)
            for seen in _comparable(observations(question, contributors)):
                if not seen.group:
                    (side := Side()).add(seen)
                    pooled[seen.kind, seen.value, seen.meaning][position].add(side, 1, Coupling())
    return _comparison(*sides, pooled, quantiles)


class _Rounds:
    """Yields a question from each release that has it, and remembers which those were."""

    def __init__(self, releases: Iterable[Release], name: str, called: str) -> None:
        self._releases = releases
        self._called = called
        self.name = name
        self.discovers = False
        self.doubts = Doubts()
        self.latest: QuestionRelease  # once it has been read
        # Of a signature, by its bits.
        self._buckets: dict[int, Buckets] = defaultdict(Buckets)
        self._outside: dict[Kind, Pool] = defaultdict(lambda: Pool(listed=0))
        self.summary: Compared = {"rounds": 0, "reports": 0, "opened_at": "", "closed_at": ""}

    @property
    def is_clamped(self) -> bool:
        shares = {kind: pool.interval(is_share=False) for kind, pool in self._outside.items()}
        return is_clamped(cast(QuestionRelease, shares))

    def latest_buckets(self, latest: QuestionRelease) -> Buckets:
        """Return those with as many bits as that round's. Any other type of question has none."""
        return self._buckets[latest.get("bits", 0)]

    def left_out_notes(self) -> Iterator[str]:
        if self.doubts.left_out:
            rounds = counted(self.doubts.left_out, "unsupported round")
            yield f"Left out: {rounds}, since {self.doubts.why_left_out}."

    def __iter__(self) -> Iterator[tuple[QuestionRelease, int]]:
        for release in self._releases:
            question = question_of(release, self.name)
            if question and self.doubts.add(question, release):
                self.discovers |= "false_discovery_level" in question
                self.latest = question
                if "bits" in question:
                    self._buckets[question["bits"]].add(question)
                for seen in outside(question, release["reports"]):
                    self._outside[seen.kind] = self._outside[seen.kind].plus(Pool.of(seen))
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
    """Weighted sums of one side's raw counts over rounds."""

    rounds: int = 0
    unweighted_people: float = 0
    headcount: Headcount = field(default_factory=Headcount)
    total: float = 0
    squares: float = 0
    # Each group's fresh noise, and what comes off it for the coupling of the side's groups.
    fresh: Quadratic = field(default_factory=Quadratic)
    within: Quadratic = field(default_factory=Quadratic)
    # Minus the covariance with the other side.
    between: Quadratic = field(default_factory=Quadratic)
    # These may repeat in every round, so they add up as they are.
    root_people: float = 0
    permanent_stderr: float = 0

    def add(self, side: Side, weight: float, coupling: Coupling) -> None:
        counted = side.headcount
        pairs = counted.cells * (counted.cells - 1)
        empty_variance = max(counted.empty_variance - pairs * coupling.people, 0)
        self.rounds += 1
        self.unweighted_people += counted.people
        self.headcount = self.headcount.plus(
            counted._replace(empty_variance=empty_variance), weight
        )
        self.total += weight * side.total
        self.squares += weight * side.squares
        fresh = side.variance.plus(Quadratic(side.permanent_variance), -1)
        self.fresh = self.fresh.plus(fresh, weight**2)
        self.within = self.within.plus(coupling.figure, weight**2 * pairs)
        self.root_people += abs(weight) * math.sqrt(max(counted.people, 0))
        self.permanent_stderr += abs(weight) * math.sqrt(side.permanent_variance)

    @property
    def estimate(self) -> float:
        return self.total / self.headcount.people

    def noise_variance(self, figure: float) -> float:
        """Return that of the estimate, if this is the true figure."""
        fresh = max(self.fresh.at(figure) - self.within.at(figure), 0)
        return (fresh + self.permanent_stderr**2) / self.headcount.people**2

    def sampling_stderr(self, *, is_share: bool) -> float:
        """How far these people's true figure may be from the population's; NaN if not known."""
        if is_share:
            spread = share_spread(self.estimate, max(self.unweighted_people / self.rounds, 0))
        else:
            spread = max(self.squares / self.headcount.people - self.estimate**2, 0)
        return math.sqrt(spread) * self.root_people / self.headcount.people


def _comparable(figures: Iterable[Observation]) -> Iterator[Observation]:
    for seen in figures:
        if seen.kind == "coordinate":
            raise InputError("only shares and the means of numbers can be compared, not vectors")
        if seen.kind in ("share", "conversion", "mean"):
            yield seen


def _breakdowns(question: QuestionRelease, texts: Sequence[str]) -> list[str]:
    """Return a round's breakdowns, unless it is from before one that the texts name was added."""
    names = breakdowns_of(question)
    named = all(text.startswith(tuple(f"{name}=" for name in names)) for text in texts)
    return names if named else []


def _some_groups(question: QuestionRelease) -> str:
    names = [
        repr("; ".join(map("=".join, size["group"].items())))
        for size in islice(question.get("marginal", question).get("groups", ()), _NAMED_GROUPS)
    ]
    return f"its groups include {', '.join(names)}" if names else "it has no `by` in its task file"


def _contrasts(
    question: QuestionRelease, contributors: int, groups: Sequence[Mapping[str, str]]
) -> dict[_Key, Contrast]:
    unasked = max(contributors / max(question["reports"], 1) - 1, 0)
    contrasts: dict[_Key, Contrast] = defaultdict(lambda: Contrast(unasked))
    figures = observations(question, contributors)
    named = {name for group in groups for name in group}
    if len(named) == 1 and "marginal" in question:
        # The release has these very groups. Only others have to be summed from combinations.
        alone = marginal_observations(question, contributors)
        figures = chain(
            (seen for seen in figures if not seen.group),
            (seen for seen in alone if seen.group.keys() == named),
        )
    for seen in _comparable(figures):
        contrasts[seen.kind, seen.value, seen.meaning].add(seen, groups)
    return contrasts


def _comparison(
    first: _Rounds,
    second: _Rounds,
    pooled: Mapping[_Key, tuple[_Pooled, _Pooled]],
    quantiles: QuantileContrast,
) -> Comparison:
    counts = first.summary["rounds"], second.summary["rounds"]
    latest, over_time = second.latest, first is not second
    unfound, lucky = _untested(*(each.latest_buckets(latest) for each in {first, second}))
    untested = unfound | lucky
    # Where quantiles were asked for, the bins are only the way to them.
    without_bins = "headline" in latest and bool(quantiles.levels)
    pooled = {
        key: sides
        for key, sides in pooled.items()
        if not (key[0] == "share" and (without_bins or key[1] in untested))
    }
    kept = {key: sides for key, sides in pooled.items() if _is_alike(key, sides, first, second)}
    differences = [
        _difference(key, a, b, same_people=over_time)
        for key, (a, b) in kept.items()
        if a.headcount.supported and b.headcount.supported
    ]
    differences += (of_quantiles := _quantile_differences(quantiles, same_people=over_time))
    differences.sort(key=lambda each: _ORDER.index(each["statistic"]))
    unmatched = len(pooled) + len(quantiles.levels) - len(differences)
    partly = any((a.rounds, b.rounds) != counts for a, b in kept.values())
    notes = {
        _PERSISTENCE: over_time or counts[0] > 1,
        _QUANTILES: of_quantiles,
        _SOME_HISTOGRAMS: of_quantiles and quantiles.rounds != counts,
        _REVISED if over_time else _UNLISTED: partly,
        f"Left out: {len(unfound):,} candidates' buckets that no round found.": unfound,
        f"Left out, since luck may be why they were found: {len(lucky):,} of the buckets.": lucky,
        f"Left out, since a side has no estimate: {unmatched:,} of the figures.": unmatched,
        _CLAMPED: first.is_clamped or second.is_clamped,
        _NO_SUMS: any(side.headcount.lost for sides in pooled.values() for side in sides),
        _NO_SPREAD: any(each["stderr"] is None for each in differences),
    }
    found: Comparison = {
        "question": first.name,
        "first": first.summary,
        "second": second.summary,
        "differences": differences,
        "notes": [note for note, applies in notes.items() if applies],
    }
    found["notes"] += chain(first.left_out_notes(), second.left_out_notes() if over_time else ())
    if "bits" in latest:
        names = first.latest_buckets(latest).names | second.latest_buckets(latest).names
        values = (each["value"] for each in differences)
        found["names"] = {value: names[value] for value in values if value in names}
        if found["names"] and "coincidence" in latest:
            found["notes"].append(coincidence_note(latest["coincidence"]))
    return found


def _is_alike(key: _Key, sides: tuple[_Pooled, _Pooled], first: _Rounds, second: _Rounds) -> bool:
    """Say whether a figure means what it did last, and its rounds were not chosen by its size."""
    latest = second.latest
    if key[2] != meaning_of(latest, key[1]):
        return False
    if first is second or not (first.discovers or second.discovers):
        return True
    # A string is listed only where it stands out, so some of its rounds would overstate it.
    return all(
        side.rounds == (rounds.latest_buckets(latest).rounds or rounds.summary["rounds"])
        for side, rounds in zip(sides, (first, second), strict=True)
    )


def _untested(*sides: Buckets) -> tuple[set[str], set[str]]:
    """Return the buckets that get no row: those that no round found, and the barely found."""
    listed = {value for side in sides for value in side.found}
    unfound = {value for value in listed if not any(side.found.get(value) for side in sides)}
    doubtful = listed - beyond_luck(*sides)
    # A few candidates all get a row, so luck chooses none of them.
    named = unfound | {value for value in doubtful if any(value in side.names for side in sides)}
    if len(named) <= FEW_CANDIDATES:
        return set(), doubtful - named
    return unfound, doubtful - unfound


def _quantile_differences(quantiles: QuantileContrast, *, same_people: bool) -> list[Difference]:
    return [
        {
            "value": str(each.level),
            "statistic": "quantile",
            "first": each.first,
            "second": each.second,
            "estimate": each.second - each.first,
            "stderr": each.stderr,
            "low": each.low,
            "high": each.high,
            "p_value": each.p_value,
        }
        for each in quantiles.differences(same_people=same_people)
    ]


def _difference(key: _Key, first: _Pooled, second: _Pooled, *, same_people: bool) -> Difference:
    is_share, estimate = key[0] != "mean", second.estimate - first.estimate
    sampling = [side.sampling_stderr(is_share=is_share) for side in (first, second)]
    opposition = most_opposition(first.estimate, second.estimate) if is_share else 1
    people_variance = sampling[0] ** 2 + sampling[1] ** 2
    people_variance += 2 * opposition * math.prod(sampling) if same_people else 0
    own = [
        side.noise_variance(within_range(side.estimate, is_share=is_share)) + stderr**2
        for side, stderr in zip((first, second), sampling, strict=True)
    ]
    looser = own[1] / sum(own) if sum(own) > 0 else 0.5

    def stderr_if(difference: float) -> float:
        """Noise depends on the true figures. The less certain side is the one to give way."""
        shift = difference - estimate
        one = within_range(first.estimate - (1 - looser) * shift, is_share=is_share)
        other = within_range(second.estimate + looser * shift, is_share=is_share)
        coupled = math.sqrt(first.between.at(one) * second.between.at(other))
        coupled /= first.headcount.people * second.headcount.people
        noise = first.noise_variance(one) + second.noise_variance(other) + 2 * coupled
        return math.sqrt(people_variance + noise)

    stderr = stderr_if(estimate)
    known = min(stderr, stderr_if(0)) > 0  # and so not NaN
    low, high = score_ends(estimate, stderr_if) if known else (None, None)
    return {
        "value": key[1] if is_share else "mean",
        "statistic": cast(Literal["share", "mean", "conversion"], key[0]),
        "first": first.estimate,
        "second": second.estimate,
        "estimate": estimate,
        "stderr": stderr if known else None,
        "low": low,
        "high": high,
        "p_value": math.erfc(abs(estimate) / stderr_if(0) / math.sqrt(2)) if known else None,
    }
