"""How a few figures moved over the latest rounds, laid out for drawing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rrproto.presentation.figures import Figure, Key, Section, all_figures
from rrproto.protocol.release import Release

MAX_TREND_ROUNDS = 60
# Rounds with huge domains are slow to read, so a trend covers fewer of them.
MAX_TREND_FIGURES = 500_000
# Pooling a figure takes about as long as reading so many.
_POOLING_COST = 8


@dataclass(frozen=True)
class Point:
    """A figure in one round, and its place in the chart in percent from the top left."""

    time: str
    figure: Figure
    x: float
    y: float
    y_low: float
    y_high: float


@dataclass(frozen=True)
class Trend:
    """One figure over the rounds that support it, oldest first."""

    points: list[Point]
    low: float
    high: float

    @property
    def section(self) -> Section:
        return Section("", [point.figure for point in self.points])


def headline_figures(sections: Sequence[Section], count: int) -> list[Figure]:
    """Choose the figures to follow: means first, then the largest shares."""
    # Of two shares that add up to one, the second says nothing new.
    shares = {
        each.value for section in sections for each in section.figures if each.statistic == "share"
    }
    mirror = "false" if shares == {"false", "true"} else None
    figures = [
        figure
        for section in sections
        for figure in sorted(
            section.figures, key=lambda each: (bool(each.group), -abs(each.estimate))
        )
        if figure.statistic in ("mean", "share") and figure.value != mirror
    ]
    return figures[:count]


def follow(
    latest: Release, earlier: Iterator[Release], wanted: Mapping[str, Sequence[Figure]]
) -> dict[str, list[Trend]]:
    """Trace each question's `wanted` figures back through `earlier`, which is newest first."""
    found: dict[str, dict[Key, list[tuple[int, str, Figure]]]] = {
        name: {figure.key: [(0, _time(latest), figure)] for figure in figures}
        for name, figures in wanted.items()
    }
    read = 0
    for age, release in zip(range(1, MAX_TREND_ROUNDS), earlier, strict=False):
        cost = _POOLING_COST * release.get("rounds", 0) or 1
        for question in release.get("questions", ()):
            series = found.get(question["name"], {})
            for figure in all_figures(question):
                read += cost
                if figure.supported and figure.key in series:
                    series[figure.key].append((age, _time(release), figure))
        if read > MAX_TREND_FIGURES:
            break
    return {
        name: [_lay_out(entries[::-1]) for entries in series.values() if len(entries) > 1]
        for name, series in found.items()
    }


def _time(release: Release) -> str:
    return release.get("period_start", release["closed_at"])


def _lay_out(entries: Sequence[tuple[int, str, Figure]]) -> Trend:
    numbers = [x for _, _, figure in entries for x in (figure.estimate, *figure.ends)]
    low, high = min(numbers), max(numbers)
    oldest = entries[0][0]

    def height(number: float) -> float:
        return round(100 * (high - number) / (high - low), 1) if high > low else 50

    points = [
        Point(
            time,
            figure,
            round(100 - 100 * age / oldest, 1),
            *map(height, (figure.estimate, *figure.ends)),
        )
        for age, time, figure in entries
    ]
    return Trend(points, low, high)
