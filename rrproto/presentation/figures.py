"""A question's figures in one shape, for the terminal, the page and the CSV.

A question's lists are only ever iterated, since a long one comes in pieces.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from rrproto.protocol.release import (
    BLANKS,
    FEW_CANDIDATES,
    OUTSIDE,
    Z_95,
    Conversion,
    Figures,
    GroupInterval,
    Interval,
    Quantile,
    Release,
    ShareEstimate,
    VectorMean,
    meaning_of,
    overall_shares,
)

Statistic: TypeAlias = Literal[
    "share",
    "count",
    "adjusted",
    "group_share",
    "missing",
    "unreadable",
    "below_min",
    "above_max",
    "mean",
    "quantile",
    "conversion",
]
Key: TypeAlias = tuple[Statistic, str, str]

CUT_MARK = "..."


_NAMED_GROUPS = 3
_NAME_LENGTH = 60


class Figure(NamedTuple):
    """One estimate. A quantile's value is its level, a conversion's the step that it leads to,
    and a vector's the coordinate.
    """

    statistic: Statistic
    group: str
    value: str
    estimate: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    # If not, the numbers mean nothing and are not to be shown.
    supported: bool = True
    # Whether the value is a text that may be the start of longer ones.
    cut: bool = False
    # Whether it is a mean in which some numbers count as an end of the range.
    clamped: bool = False
    # Whether its group is of one breakdown alone, where the question has several.
    marginal: bool = False
    # Of a signature's bucket: its candidates, and whether the reports show that somebody has it.
    names: Sequence[str] = ()
    found: bool | None = None
    # A funnel's earlier steps, or a signature's bits. With others, the value is another figure.
    meaning: str = ""
    # What it was read from, with its other fields, and a `group` that cannot be read in two ways.
    entry: Mapping[str, Any] = {}

    @property
    def key(self) -> Key:
        """What identifies the figure in another round, or in the truth."""
        return self.statistic, self.group, self.value + self.meaning

    @property
    def is_share(self) -> bool:
        return self.statistic in (
            "share",
            "adjusted",
            "conversion",
            "group_share",
            *BLANKS,
            *OUTSIDE,
        )

    @property
    def label(self) -> str:
        if self.statistic == "missing":
            return "no answer"
        if self.statistic in OUTSIDE:
            return self.statistic.replace("_", " ")
        if self.clamped and not self.group:
            return "clamped mean"
        if self.statistic == "quantile":
            return f"p{100 * float(self.value):.10g}"
        if self.statistic == "conversion":
            return f"on to {self.value}"
        if self.names:
            return f"{self.value} {' or '.join(self.names)}"
        if self.statistic == "mean" and self.value:
            return f"[{self.value}]"
        if self.cut:
            return self.value + CUT_MARK
        return self.value or self.group or self.statistic

    @property
    def ends(self) -> tuple[float, float]:
        """The interval, with the estimate in place of an end that it lacks."""
        low, high = (self.estimate if end is None else end for end in (self.low, self.high))
        return low, high


@dataclass(frozen=True)
class Section:
    """Figures that belong on one axis."""

    title: str
    figures: list[Figure]
    note: str = ""  # what was left out

    @property
    def axis(self) -> tuple[float, float]:
        """A range that holds zero and every interval."""
        if self.figures[0].statistic in (*BLANKS, *OUTSIDE):
            return 0.0, 1.0  # alone on its axis, any share would look like all
        numbers = [x for figure in self.figures for x in (figure.estimate, *figure.ends)]
        low = 0.0 if self.figures[0].is_share else min(0.0, *numbers)
        high = max(0.0, *numbers)
        return low, high if high > low else low + 1


def common_axis(section: Section, among: Sequence[Section]) -> tuple[float, float]:
    """Return one axis for all sections of the same statistic, so that groups can be compared."""
    statistic = section.figures[0].statistic
    axes = [each.axis for each in among if each.figures[0].statistic == statistic]
    return min(low for low, _ in axes), max(high for _, high in axes)


def all_figures(question: Figures, *, derived: bool = False) -> Iterator[Figure]:
    """Yield every figure; with `derived`, each share's count and adjusted share too."""
    yield from _figures(question, question, derived=derived)
    for figure in _figures(question.get("marginal", {}), question, derived=derived):
        yield figure._replace(marginal=True)


def _figures(question: Figures, whole: Figures, *, derived: bool) -> Iterator[Figure]:
    """`question` is `whole`, or its marginal part."""
    for entry in chain(question.get("overall", ()), question.get("estimates", ())):
        yield (share := _share(entry, meaning_of(whole, entry["value"])))
        if derived:
            group, value, supported = share.group, share.value, share.supported
            yield Figure("count", group, value, entry["count"], supported=supported)
            yield Figure("adjusted", group, value, entry["adjusted"], supported=supported)
    for conversion in question.get("conversions", ()):
        yield _conversion(conversion, meaning_of(whole, conversion["step"]))
    if "mean" in question:
        yield from _means(question["mean"])
    for mean in question.get("group_means", ()):
        yield _interval("mean", mean, mean["group"])
    for quantile in question.get("quantiles", ()):
        yield _quantile(quantile)
    for size in question.get("groups", ()):
        yield _interval("group_share", size, size["group"])
    for statistic in (*OUTSIDE, *BLANKS):
        if share_of_all := question.get(statistic):
            yield _interval(statistic, share_of_all)


def of_everybody(question: Figures) -> Figures:
    """Keep the figures of the answers that are of no group, so that no other piece is read."""
    keys = "mean", "steps", "bits", "overall" if "overall" in question else "estimates"
    kept: dict[str, Any] = {key: each for key, each in question.items() if key in keys}
    for key in question.keys() & {"quantiles", "conversions"}:
        kept[key] = list(takewhile(lambda each: "group" not in each, cast(Any, question)[key]))
    return cast(Figures, kept)


def allowance(release: Release, total: int, *, least: int, most: int) -> int:
    """The more questions, the less is shown of each."""
    return min(max(total // max(len(release["questions"]), 1), least), most)


def sections(
    question: Figures, *, rows: int, groups: int, cause: str = ""
) -> tuple[list[Section], str]:
    """Arrange a question in sections of at most `rows` figures, for at most `groups` groups.

    Unsupported figures are in none. Also returns a note on what was left out. `cause` is the
    release's own `unsupported`.
    """
    # A breakdown alone has less noise than its combinations, so it comes first.
    alone = _largest_groups(question.get("marginal", {}).get("groups", ()), groups)
    combined = _largest_groups(_combinations(question), groups - len(alone))
    charts, for_quantiles = _charts(question, rows, alone, combined), "headline" in question
    unsupported: dict[str, None] = {}
    groups_left_out = few_reached = False
    unfound = _unfound(question)
    for figure in all_figures(question):
        if figure.statistic == "share" and (for_quantiles or figure.value in unfound):
            continue
        own_group = figure.group if figure.statistic in ("share", "conversion", "quantile") else ""
        apart = bool(alone and figure.group) and not figure.marginal
        if apart and not combined:
            groups_left_out = True
        elif not figure.supported and figure.statistic == "conversion":
            few_reached = True
        elif not figure.supported:
            unsupported[figure.group] = None
        elif chart := charts.get((figure.statistic, own_group, apart)):
            chart.add(figure)
        else:
            groups_left_out = True
    notes = [_unsupported_note(question, list(unsupported))] if unsupported else []
    if lacking := _steps_without_estimate(question):
        notes = [f"No estimate for {lacking}: too few answered since the steps changed."]
    elif few_reached and "" not in unsupported:
        notes.append("A conversion has no estimate where too few reached the step before.")
    if cause or "unsupported" in question:
        why = "the round is unsupported" if cause else question["unsupported"]
        notes = [f"No estimate: {why}."]
    if groups_left_out:
        notes.append(_left_out_note(question, len(alone), len(combined)))
    if hidden := len(unfound) + sum(1 for _ in question.get("candidates", ())):
        notes.append(f"{hidden:,} buckets of candidates were not found; JSON and CSV have them.")
    filled = (chart for chart in dict.fromkeys(charts.values()) if chart.total)
    return [chart.section() for chart in filled], " ".join(notes)


def _charts(
    question: Figures, rows: int, alone: Sequence[str], combined: Sequence[str]
) -> dict[tuple[Statistic, str, bool], "_Largest"]:
    """By statistic, by group where each has a section of its own, and if it is of combinations."""
    charts: dict[tuple[Statistic, str, bool], _Largest] = {}
    groups_among = {
        (group, bool(alone) and group in combined): f" where {group}" if group else ""
        for group in ("", *alone, *combined)
    }
    if "headline" in question:
        for (group, apart), among in groups_among.items():
            charts["quantile", group, apart] = _Largest("Quantiles", rows, among)
    charts["mean", "", False] = _Largest("Mean", rows)
    charts["mean", "", True] = _Largest("Mean", rows, " of each combination")
    outside = _Largest("Outside the range", rows)
    charts["below_min", "", False] = charts["above_max", "", False] = outside
    for (group, apart), among in groups_among.items():
        charts["share", group, apart] = _Largest(
            "Reached" if "steps" in question else "Shares", rows, among
        )
        charts["conversion", group, apart] = _Largest("Conversions", rows, among)
        charts.setdefault(("quantile", group, apart), _Largest("Quantiles", rows, among))
    charts["group_share", "", False] = _Largest("Size", rows, " of each group")
    charts["group_share", "", True] = _Largest("Size", rows, " of each combination")
    charts["missing", "", False] = charts["unreadable", "", False] = _Largest("No answer", rows)
    return charts


def _steps_without_estimate(question: Figures) -> str:
    """Name them if other steps have one, as in a roll-up where a revision's have fewer rounds."""
    if "steps" not in question:
        return ""
    steps = list(overall_shares(question))
    lacking = [repr(each["value"]) for each in steps if "unsupported" in each]
    return ", ".join(lacking) if len(lacking) < len(steps) else ""


def _unfound(question: Figures) -> set[str]:
    """Return a signature's buckets that are not worth a row."""
    if "bits" not in question:
        return set()
    entries = overall_shares(question)
    unfound = {each["value"] for each in entries if each.get("found") is False}
    return unfound if len(unfound) > FEW_CANDIDATES else set()


def _combinations(question: Figures) -> Iterator[GroupInterval]:
    """A roll-up's `marginal` already holds its rounds that had only one breakdown."""
    least = 2 if "marginal" in question else 1
    return (size for size in question.get("groups", ()) if len(size["group"]) >= least)


def _largest_groups(sizes: Iterable[GroupInterval], most: int) -> list[str]:
    """Name them, in the question's own order."""
    largest = heapq.nlargest(most, enumerate(sizes), key=lambda pair: pair[1]["estimate"])
    return [_group_name(size["group"]) for _, size in sorted(largest)]


def _left_out_note(question: Figures, alone: int, combined: int) -> str:
    total = sum(1 for _ in _combinations(question))
    if not alone:
        return f"Shares are shown for the {combined} largest of {total:,} groups."
    groups = sum(1 for _ in question["marginal"]["groups"])
    return (
        f"Only the largest have a section: {alone} of {groups:,} groups and {combined} of their "
        f"{total:,} combinations. JSON and CSV have them all."
    )


class _Largest:
    """Gathers a section, holding few more figures than it will show."""

    def __init__(self, title: str, rows: int, among: str = "") -> None:
        self._title = title
        self._among = among
        self._rows = rows
        self._figures: list[Figure] = []
        self.total = 0

    def add(self, figure: Figure) -> None:
        self.total += 1
        self._figures.append(figure)
        if len(self._figures) > 20 * self._rows:
            self._figures = self._largest()

    def section(self) -> Section:
        title = ("Clamped mean" if self._figures[0].clamped else self._title) + self._among
        if self.total <= self._rows:
            return Section(title, self._figures)
        note = f"The {self._rows} largest of {self.total:,}; JSON and CSV have them all."
        return Section(title, self._largest(), note)

    def _largest(self) -> list[Figure]:
        if self._figures[0].statistic == "share":
            return heapq.nlargest(self._rows, self._figures, key=lambda each: each.estimate)
        # The mean over all groups stays, whatever its size.
        return heapq.nlargest(
            self._rows, self._figures, key=lambda each: (not each.group, abs(each.estimate))
        )


def _unsupported_note(question: Figures, groups: Sequence[str]) -> str:
    if question.get("reports") == 0:
        return "No estimate: this question got no reports."
    named = [group for group in groups if group]
    listed = [
        group[:_NAME_LENGTH] + "..." * (len(group) > _NAME_LENGTH)
        for group in named[:_NAMED_GROUPS]
    ]
    if len(named) > _NAMED_GROUPS:
        listed.append(f"and {len(named) - _NAMED_GROUPS:,} more")
    places = ["overall"] if "" in groups else []
    places += [f"where {', '.join(listed)}"] if named else []
    return f"No estimate {' or '.join(places)}: too few answered to tell them from nobody."


def _means(mean: Interval | VectorMean) -> Iterable[Figure]:
    supported = "unsupported" not in mean
    if isinstance(mean["estimate"], int | float):
        return [_interval("mean", mean)]
    stderr, reach = mean["stderr"], Z_95 * mean["stderr"]
    return (
        Figure("mean", "", str(coordinate), x, stderr, x - reach, x + reach, supported, entry=mean)
        for coordinate, x in enumerate(mean["estimate"])
    )


def _quantile(entry: Quantile) -> Figure:
    group, level = _group_name(entry.get("group")), str(entry["level"])
    numbers = entry["estimate"], entry.get("stderr"), entry.get("low"), entry.get("high")
    return Figure("quantile", group, level, *numbers, "unsupported" not in entry, entry=entry)


def _share(entry: ShareEstimate, meaning: str) -> Figure:
    numbers = entry["share"], entry["stderr"], entry["low"], entry["high"]
    group, cut = _group_name(entry.get("group")), entry.get("cut", False)
    return Figure(
        *("share", group, entry["value"], *numbers, "unsupported" not in entry, cut),
        names=entry.get("names", ()),
        found=entry.get("found"),
        meaning=meaning,
        entry=entry,
    )


def _conversion(entry: Conversion, meaning: str) -> Figure:
    figure = _interval("conversion", entry, entry.get("group"))
    return figure._replace(value=entry["step"], meaning=meaning)


def _interval(statistic: Statistic, entry: Interval, group: dict[str, str] | None = None) -> Figure:
    numbers = entry["estimate"], entry["stderr"], entry["low"], entry["high"]
    supported, clamped = "unsupported" not in entry, entry.get("clamped", False)
    return Figure(
        statistic, _group_name(group), "", *numbers, supported, clamped=clamped, entry=entry
    )


def _group_name(group: Mapping[str, str] | None) -> str:
    return "; ".join(f"{name}={value}" for name, value in group.items()) if group else ""
