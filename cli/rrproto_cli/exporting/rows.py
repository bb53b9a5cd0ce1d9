"""A release as rows of the exported tables."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa

from rrproto.analysis.observations import marginal_observations, observations
from rrproto.estimation.intervals import share_spread
from rrproto.presentation.figures import Figure, all_figures
from rrproto.protocol.release import Figures, QuestionRelease, Release
from rrproto.written_times import read_moment
from rrproto_cli.exporting import tables

Row: TypeAlias = dict[str, object]

# PostgreSQL's text cannot hold NUL. The signs themselves are escaped, so that texts stay distinct.
_STORABLE = str.maketrans({"\0": "␀", "␀": "␛␀", "␛": "␛␛"})
_HEALTH = ("repeated", "stores", "unfinished_stores")


def storable(text: str) -> str:
    return text.translate(_STORABLE)


def round_id(task_id: str, number: int) -> str:
    """Numbers begin again in each task, and so in each revision and window."""
    return f"{task_id[:16]}-{number}"


def round_row(release: Release) -> Row:
    health: Mapping[str, Any] = release.get("health", {})
    return {
        **_place(release),
        "period_end": read_moment(release.get("period_end", release["closed_at"])),
        "opened_at": read_moment(release["opened_at"]),
        "closed_at": read_moment(release["closed_at"]),
        **{key: release.get(key) for key in ("task_id", "round", "revision", "reports", "invalid")},
        **{key: release.get(key) for key in ("state", "reason", "unsupported", "incomplete")},
        **{key: health.get(key) for key in _HEALTH},
        "public_ran_out": health.get("public_ran_out", False) if health else None,
    }


def figure_rows(release: Release) -> Iterator[tuple[sa.Table, Row]]:
    """Yield each figure's row, with the table that it belongs in."""
    place = _place(release)
    for question in release["questions"]:
        start = {**place, "question": storable(question["name"]), "bits": question.get("bits")}
        answering = _answering(question, release["reports"])
        for figure in all_figures(question):
            group = figure.entry.get("group", {})
            if figure.statistic in ("share", "mean", "quantile"):
                people = answering.get(frozenset(group.items()))
            else:
                people = figure.entry.get("count", release["reports"])
            numbers = _numbers(figure, people)
            table, grouping = _table_of(group)
            own = {
                "statistic": figure.statistic,
                "value": storable(figure.value),
                **(numbers if figure.supported else dict.fromkeys(numbers)),
                "unsupported": None if figure.supported else _cause(release, question, figure),
                "clamped": figure.clamped,
                "cut": figure.cut,
                "found": figure.found,
            }
            yield table, {**start, **grouping, **own}


def _place(release: Release) -> dict[str, str | datetime]:
    return {
        "round_id": round_id(release["task_id"], release["round"]),
        "task": release["task"],
        "period_start": read_moment(release.get("period_start", release["opened_at"])),
    }


def _table_of(group: Mapping[str, str]) -> tuple[sa.Table, Row]:
    parts = {storable(name): storable(value) for name, value in group.items()}
    if len(parts) > 1:
        return tables.combinations, {"combination": parts}
    for name, value in parts.items():
        return tables.groups, {"breakdown": name, "group_name": value}
    return tables.overall, {}


def _answering(question: Figures, contributors: int) -> dict[frozenset[tuple[str, str]], float]:
    """Count the people who answered in each group, as comparisons and roll-ups do."""
    return {
        frozenset(seen.group.items()): seen.people
        for read in (observations, marginal_observations)
        for seen in read(question, contributors)
        if seen.kind in ("share", "mean", "coordinate")
    }


def _cause(release: Release, question: QuestionRelease, figure: Figure) -> str:
    if stated := release.get("unsupported") or question.get("unsupported"):
        return stated
    if not question["reports"]:
        return "this question got no reports"
    who = "reached the step before" if figure.statistic == "conversion" else "answered"
    return f"too few {who} to tell them from nobody"


def _numbers(figure: Figure, people: float | None) -> Row:
    entry, (sampling, population) = figure.entry, _population_errors(figure, people or 0)
    return {
        "estimate": figure.estimate,
        "low": figure.low,
        "high": figure.high,
        "people": people,
        "count": entry["count"] if figure.statistic == "share" else None,
        "adjusted": entry.get("adjusted"),
        "stderr": figure.stderr,
        "permanent_stderr": None if figure.stderr is None else entry.get("permanent_stderr", 0.0),
        "sampling_stderr": sampling,
        "population_stderr": population,
    }


def _population_errors(figure: Figure, people: float) -> tuple[float, float] | tuple[None, None]:
    """Return the error from who took part, and that together with the noise."""
    if figure.stderr is None:
        return None, None
    if (population := figure.entry.get("population_stderr")) is not None:
        return math.sqrt(max(population**2 - figure.stderr**2, 0)), population
    if not figure.is_share or people <= 0:
        return None, None
    sampling = math.sqrt(share_spread(figure.estimate, people) / people)
    return sampling, math.hypot(sampling, figure.stderr)
