"""What changed: since the week before, and with the newest version.

Every figure of both comparisons is in one family, so that a page on which nothing changed seldom
has any finding. docs/guides/results.md has the rules.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal, TypeAlias, TypedDict, cast

from rrproto.analysis.buckets import Buckets, beyond_luck
from rrproto.analysis.comparing import Comparison, Difference, compare_groups, compare_rounds
from rrproto.analysis.new_signatures import NewSignature, new_signatures
from rrproto.analysis.observations import observations
from rrproto.analysis.selecting import breakdowns_of, date_ms
from rrproto.analysis.versions import Versions, is_version, versions_of
from rrproto.analysis.weeks import Weeks, is_usable, like_days, weeks_of
from rrproto.clock import format_time
from rrproto.errors import InputError
from rrproto.protocol.clamping import is_clamped
from rrproto.protocol.release import (
    ANY_SIGNATURE,
    QuestionRelease,
    Release,
    ShareEstimate,
    share_entries,
)

# Under the usual 5%, since new signatures add to it and far tails are only roughly normal.
FALSE_ALARMS = 0.02
# These bound the time: the figures of one question in one round, and all that are compared.
MAX_QUESTION_FIGURES = 5_000
_MAX_FIGURES = 400_000

Across: TypeAlias = Literal["time", "versions"]


class Change(Difference):
    """A difference that stands after the correction."""

    question: str
    across: Across
    clamped: bool
    # Of a signature's bucket: its candidates.
    names: list[str]


class Stretch(TypedDict):
    """Some rounds, and when the first and the last began."""

    rounds: int
    first: str
    last: str


class Changes(TypedDict):
    """What `rrproto results --changes --json` prints."""

    # Whether a side is a week's rounds, or one round.
    weekly: bool
    before: Stretch | None
    after: Stretch | None
    # The breakdown, its two newest values in use (or fewer), and the rounds that compare them.
    breakdown: str | None
    versions: list[str]
    latest: Stretch | None
    figures: int
    # About how far a typical share must move to be found.
    detectable: float | None
    # The clearest first.
    changes: list[Change]
    new_signatures: list[NewSignature]
    # The highest chance that a name among these is a coincidence.
    coincidence: float
    # The questions of which nothing was compared: for their size, and for lack of estimates.
    too_large: list[str]
    not_compared: list[str]


def find_changes(newest_first: Iterable[Release]) -> Changes:
    releases = iter(newest_first)
    weeks = Weeks([], [], [], pooled=False)
    sizes: dict[str, int] = {}
    if latest := next(filter(is_usable, releases), None):
        sizes = {each["name"]: _size(each) for each in latest["questions"] if _is_metric(each)}
        cost = sum(size for size in sizes.values() if size <= MAX_QUESTION_FIGURES)
        # The latest week is read twice.
        weeks = weeks_of(latest, releases, max(_MAX_FIGURES // (3 * cost + 1), 1))
    versions = versions_of(weeks.latest)
    sides = [_by_question(each) for each in (weeks.before, weeks.after, weeks.latest)]
    tested: list[Change] = []
    new: list[NewSignature] = []
    too_large = [name for name, size in sizes.items() if size > MAX_QUESTION_FIGURES]
    for name, size in sizes.items():
        if size <= MAX_QUESTION_FIGURES:
            before, after, recent = _only_testable(*(side[name] for side in sides))
            tested += _differences(name, before, after, recent, versions)
            new += new_signatures(before, recent)
    compared = {each["question"] for each in tested} | set(too_large)
    standing = _standing(tested)
    named = {each["question"] for each in standing if each["names"]}
    named |= {each["question"] for each in new if each["names"]}
    chances = (sides[-1][name][-1]["questions"][0].get("coincidence", 0) for name in named)
    return {
        "weekly": weeks.pooled,
        "before": _stretch(weeks.before),
        "after": _stretch(weeks.after),
        "breakdown": versions.breakdown if versions else None,
        "versions": versions.in_use[-2:] if versions else [],
        "latest": _stretch(weeks.latest),
        "figures": len(tested),
        "detectable": _detectable(tested),
        "changes": standing,
        "new_signatures": new,
        "coincidence": max(chances, default=0),
        "too_large": too_large,
        "not_compared": [name for name in sizes if name not in compared],
    }


def _is_metric(question: QuestionRelease) -> bool:
    """The shares of the versions themselves move with every roll-out."""
    return question["type"] != "vector" and not is_version(question["name"])


def _size(question: QuestionRelease) -> int:
    if "bits" in question:
        return sum(entry.get("found", False) for entry in share_entries(question))
    return sum(1 for _ in islice(observations(question, 1), MAX_QUESTION_FIGURES + 1))


def _by_question(releases: Iterable[Release]) -> dict[str, list[Release]]:
    """Give each question releases of its own, so that none is searched for among hundreds."""
    found: dict[str, list[Release]] = defaultdict(list)
    for release in releases:
        for question in release["questions"]:
            found[question["name"]].append(release | {"questions": [question]})
    return found


def _only_testable(
    before: list[Release], after: list[Release], recent: list[Release]
) -> Sequence[list[Release]]:
    """Keep only a signature's buckets that are beyond luck: 10⁵ candidates would drown the rest."""
    sides, buckets = (before, after, recent), Buckets()
    if not (bits := recent[-1]["questions"][0].get("bits")):
        return sides
    for release in (*before, *recent):  # `after` is among these
        if release["questions"][0].get("bits") == bits:
            buckets.add(release["questions"][0])
    found = beyond_luck(buckets) | {ANY_SIGNATURE}

    def narrowed(figures: dict[str, object]) -> dict[str, object]:
        kept = dict(figures)
        for key in figures.keys() & {"overall", "estimates"}:
            entries = cast(Iterable[ShareEstimate], figures[key])
            kept[key] = [each for each in entries if each["value"] in found]
        if "marginal" in figures:
            kept["marginal"] = narrowed(cast(dict[str, object], figures["marginal"]))
        return kept

    return [
        [
            cast(Release, {**each, "questions": [narrowed({**each["questions"][0]})]})
            for each in side
        ]
        for side in sides
    ]


def _differences(
    name: str,
    before: list[Release],
    after: list[Release],
    recent: list[Release],
    versions: Versions | None,
) -> Iterator[Change]:
    question = recent[-1]["questions"][0]
    names = {each["value"]: each["names"] for each in share_entries(question) if "names" in each}
    clamped = any(is_clamped(each["questions"][0]) for each in (*before, *recent))
    for across, comparison in _comparisons(name, before, after, recent, versions):
        for each in _told(question, comparison["differences"]):
            yield {
                "question": name,
                "across": across,
                **each,
                "clamped": clamped and each["statistic"] == "mean",
                "names": names.get(each["value"], []),
            }


def _comparisons(
    name: str,
    before: list[Release],
    after: list[Release],
    recent: list[Release],
    versions: Versions | None,
) -> Iterator[tuple[Across, Comparison]]:
    """A side without a supported round, or without one of the versions, has nothing to compare."""
    with suppress(InputError):
        yield "time", compare_rounds(*like_days(before, after), name)
    if not versions or len(versions.in_use) < 2:
        return
    if versions.breakdown in breakdowns_of(recent[-1]["questions"][0]):
        groups = [f"{versions.breakdown}={value}" for value in versions.in_use[-2:]]
        with suppress(InputError):
            yield "versions", compare_groups(recent, name, groups)


def _told(question: QuestionRelease, differences: Iterable[Difference]) -> list[Difference]:
    """Leave out what repeats another figure: the share of no, and a number's bins."""
    tested = [each for each in differences if each["p_value"] is not None]
    if question["type"] == "boolean":
        return [each for each in tested if each["value"] == "true"]
    if question["type"] == "number":
        return [each for each in tested if each["statistic"] != "share"]
    return tested


def _standing(tested: Sequence[Change]) -> list[Change]:
    """Holm 1979, which holds however the figures depend on each other."""
    standing: list[Change] = []
    for change in sorted(tested, key=_clarity):
        if cast(float, change["p_value"]) * (len(tested) - len(standing)) > FALSE_ALARMS:
            break
        standing.append(change)
    return standing


def _clarity(change: Change) -> tuple[float, float]:
    """Clear changes all have a p-value of 0."""
    errors = abs(change["estimate"]) / change["stderr"] if change["stderr"] else 0
    return cast(float, change["p_value"]), -errors


def _detectable(tested: Sequence[Change]) -> float | None:
    errors = [each["stderr"] for each in tested if each["statistic"] == "share" and each["stderr"]]
    if not errors:
        return None
    needed = -statistics.NormalDist().inv_cdf(FALSE_ALARMS / 2 / len(tested))
    return needed * statistics.median(errors)


def _stretch(releases: Sequence[Release]) -> Stretch | None:
    if not releases:
        return None
    first, last = (format_time(date_ms(each)) for each in (releases[0], releases[-1]))
    return {"rounds": len(releases), "first": first, "last": last}
