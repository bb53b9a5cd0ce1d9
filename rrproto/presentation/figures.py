"""A question's figures in one shape, for the terminal, the page and the CSV."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

from rrproto.presentation.support import Support
from rrproto.protocol.release import Figures, Interval, Quantile, ShareEstimate, VectorMean

Statistic: TypeAlias = Literal[
    "share", "count", "adjusted", "group_share", "missing", "mean", "quantile"
]
Key: TypeAlias = tuple[Statistic, str, str]

_Z_95 = NormalDist().inv_cdf(0.975)
_NAMED_GROUPS = 3
_NAME_LENGTH = 60


class Figure(NamedTuple):
    """One estimate. A quantile's value is its level, and a vector's is the coordinate."""

    statistic: Statistic
    group: str
    value: str
    estimate: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    # If not, the numbers mean nothing and are not to be shown.
    supported: bool = True

    @property
    def key(self) -> Key:
        """What identifies the figure in another round, or in the truth."""
        return self.statistic, self.group, self.value

    @property
    def is_share(self) -> bool:
        return self.statistic in ("share", "adjusted", "group_share", "missing")

    @property
    def label(self) -> str:
        if self.statistic == "missing":
            return "no answer"
        if self.statistic == "quantile":
            return f"{float(self.value):.0%} below"
        if self.statistic == "mean" and self.value:
            return f"[{self.value}]"
        return self.value or self.group or self.statistic

    @property
    def ends(self) -> tuple[float, float]:
        """The interval, or the estimate twice where there is none."""
        if self.low is None or self.high is None:
            return self.estimate, self.estimate
        return self.low, self.high


@dataclass(frozen=True)
class Section:
    """Figures that belong on one axis."""

    title: str
    figures: list[Figure]
    note: str = ""  # what was left out

    @property
    def axis(self) -> tuple[float, float]:
        """A range that holds zero and every interval."""
        if self.figures[0].statistic == "missing":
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
    support = Support(question)
    for entry in (*question.get("overall", ()), *question.get("estimates", ())):
        yield (share := _share(entry, support.of_answers(entry)))
        if derived:
            group, value, supported = share.group, share.value, share.supported
            yield Figure("count", group, value, entry["count"], supported=supported)
            yield Figure("adjusted", group, value, entry["adjusted"], supported=supported)
    for figures in _other_figures(question, support).values():
        yield from figures


def sections(question: Figures, *, rows: int, groups: int) -> tuple[list[Section], str]:
    """Arrange a question in sections of at most `rows` figures, for at most `groups` groups.

    Unsupported figures are in none. Also returns a note on what was left out.
    """
    support = Support(question)
    others = _other_figures(question, support)
    unsupported = [each.group for part in others.values() for each in part if not each.supported]
    others = {title: [each for each in part if each.supported] for title, part in others.items()}
    shares: dict[str, list[ShareEstimate]] = {}
    for entry in (*question.get("overall", ()), *question.get("estimates", ())):
        group = _group_name(entry.get("group"))
        if support.of_answers(entry):
            shares.setdefault(group, []).append(entry)
        else:
            unsupported.append(group)
    quantiles: dict[str, list[Figure]] = {}
    for figure in others.pop("Quantiles"):
        quantiles.setdefault(figure.group, []).append(figure)

    sizes = {figure.group: figure.estimate for figure in others["Size of each group"]}
    named = [group for group in dict.fromkeys((*shares, *quantiles)) if group]
    kept = {"", *heapq.nlargest(groups, named, key=lambda group: sizes.get(group, 0))}

    found = [_section("Mean", others["Mean"], rows)]
    for group in ("", *named):
        if group in kept:
            among = f" where {group}" if group else ""
            found.append(_share_section(f"Shares{among}", shares.get(group, []), rows))
            found.append(_section(f"Quantiles{among}", quantiles.get(group, []), rows))
    found += [_section(title, others[title], rows) for title in ("Size of each group", "No answer")]
    notes = [_unsupported_note(question, unsupported)] if unsupported else []
    if len(named) > groups:
        notes.append(f"Shares are shown for the {groups} largest of {len(named):,} groups.")
    return [section for section in found if section.figures], " ".join(notes)


def _unsupported_note(question: Figures, groups: Sequence[str]) -> str:
    if question.get("reports") == 0:
        return "No estimate: this question got no reports."
    named = [group for group in dict.fromkeys(groups) if group]
    listed = [
        group[:_NAME_LENGTH] + "..." * (len(group) > _NAME_LENGTH)
        for group in named[:_NAMED_GROUPS]
    ]
    if len(named) > _NAMED_GROUPS:
        listed.append(f"and {len(named) - _NAMED_GROUPS:,} more")
    places = ["overall"] if "" in groups else []
    places += [f"where {', '.join(listed)}"] if named else []
    return f"No estimate {' or '.join(places)}: too few answered to tell them from nobody."


def _share_section(title: str, entries: Sequence[ShareEstimate], rows: int) -> Section:
    if len(entries) <= rows:
        return Section(title, list(map(_share, entries)))
    largest = heapq.nlargest(rows, entries, key=lambda entry: entry["share"])
    return Section(title, list(map(_share, largest)), _largest_of(rows, len(entries)))


def _section(title: str, figures: list[Figure], rows: int) -> Section:
    if len(figures) <= rows:
        return Section(title, figures)
    # The mean over all groups stays, whatever its size.
    largest = heapq.nlargest(rows, figures, key=lambda each: (not each.group, abs(each.estimate)))
    return Section(title, largest, _largest_of(rows, len(figures)))


def _largest_of(shown: int, total: int) -> str:
    return f"The {shown} largest of {total:,}; JSON and CSV have them all."


def _other_figures(question: Figures, support: Support) -> dict[str, list[Figure]]:
    missing, group_means = question.get("missing"), question.get("group_means", ())
    means = _means(question["mean"], support) if "mean" in question else []
    means += [
        _interval("mean", each, support.of_answers(each), each["group"]) for each in group_means
    ]
    return {
        "Mean": means,
        "Quantiles": [_quantile(each, support) for each in question.get("quantiles", ())],
        "Size of each group": [
            _interval("group_share", each, support.of_size(each), each["group"])
            for each in question.get("groups", ())
        ],
        "No answer": [_interval("missing", missing, support.of_size(missing))] if missing else [],
    }


def _means(mean: Interval | VectorMean, support: Support) -> list[Figure]:
    supported = support.of_answers(mean)
    if not isinstance(mean["estimate"], list):
        return [_interval("mean", mean, supported)]
    stderr, reach = mean["stderr"], _Z_95 * mean["stderr"]
    return [
        Figure("mean", "", str(coordinate), x, stderr, x - reach, x + reach, supported)
        for coordinate, x in enumerate(mean["estimate"])
    ]


def _quantile(entry: Quantile, support: Support) -> Figure:
    group, level = _group_name(entry.get("group")), str(entry["level"])
    return Figure("quantile", group, level, entry["estimate"], supported=support.of_answers(entry))


def _share(entry: ShareEstimate, supported: bool = True) -> Figure:
    numbers = entry["share"], entry["stderr"], entry["low"], entry["high"]
    return Figure("share", _group_name(entry.get("group")), entry["value"], *numbers, supported)


def _interval(
    statistic: Statistic, entry: Interval, supported: bool, group: dict[str, str] | None = None
) -> Figure:
    numbers = entry["estimate"], entry["stderr"], entry["low"], entry["high"]
    return Figure(statistic, _group_name(group), "", *numbers, supported)


def _group_name(group: Mapping[str, str] | None) -> str:
    return "; ".join(f"{name}={value}" for name, value in group.items()) if group else ""
