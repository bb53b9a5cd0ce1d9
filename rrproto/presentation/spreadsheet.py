"""Releases as a table, one figure a row."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from rrproto.presentation.figures import all_figures
from rrproto.protocol.release import QuestionRelease, Release, overall_shares

COLUMNS = (
    *("task", "task_id", "round", "opened_at", "closed_at", "question"),
    *("group", "value", "statistic", "estimate", "stderr", "low", "high"),
    *("reports", "period_start"),
)

_BLANK = (None,) * 4
_ROWS_IN_PIECE = 2_000
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


def csv_pieces(releases: Iterable[Release]) -> Iterator[str]:
    """Yield the document a few thousand rows at a time."""
    lines = chain([COLUMNS], rows(releases, _text))
    while piece := list(islice(lines, _ROWS_IN_PIECE)):
        text = io.StringIO()
        csv.writer(text).writerows(piece)
        yield text.getvalue()


def rows(
    releases: Iterable[Release], text: Callable[[str], str] = str
) -> Iterator[tuple[object, ...]]:
    """Yield the cells of COLUMNS, with users' text passed through `text`."""
    for release in releases:
        times = release["opened_at"], release["closed_at"]
        start = release["task"], release["task_id"], release["round"], *times
        end = release["reports"], release.get("period_start")
        if release["state"] == "withheld":
            yield *start, "", "", text(release.get("reason", "")), "withheld", *_BLANK, *end
        if "incomplete" in release:
            yield *start, "", "", text(release["incomplete"]), "incomplete", *_BLANK, *end
        if "unsupported" in release:
            yield *start, "", "", text(release["unsupported"]), "unsupported", *_BLANK, *end
        for key, number in release.get("health", {}).items():
            yield *start, "", "", "", key, 1 if number is True else number, *_BLANK[1:], *end
        for question in release["questions"]:
            name = text(question["name"])
            yield from ((*start, name, *cells, *end) for cells in _question_cells(question, text))


def _question_cells(
    question: QuestionRelease, text: Callable[[str], str]
) -> Iterator[tuple[object, ...]]:
    """Yield each row's cells from its group to its high end."""
    if "unsupported" in question:
        yield "", text(question["unsupported"]), "unsupported", *_BLANK
    if left_out := question.get("unsupported_rounds"):
        yield "", "", "unsupported_rounds", left_out, *_BLANK[1:]
    for figure in all_figures(question, derived=True):
        group, value = text(figure.group), text(figure.value)
        numbers = figure.estimate, figure.stderr, figure.low, figure.high
        # Under their own names, or a sum of a statistic's rows would count people twice.
        prefix = "marginal_" if figure.marginal else ""
        yield group, value, prefix + figure.statistic, *(numbers if figure.supported else _BLANK)
        if figure.cut:
            yield "", value, "cut", question["max_bytes"], *_BLANK[1:]
        if figure.clamped:
            yield group, "mean", f"{prefix}clamped", *_BLANK
        if figure.found:
            yield group, value, f"{prefix}found", *_BLANK
    if "bits" in question:
        yield from (("", *cells) for cells in _signature_cells(question))


def _signature_cells(question: QuestionRelease) -> Iterator[tuple[object, ...]]:
    """Yield the value, the statistic and the numbers of the rows that only a signature has."""
    for key in ("bits", "coincidence", "partly_found"):
        if key in question:
            yield "", key, question.get(key), *_BLANK[1:]
    candidates = question.get("candidates", ())
    for each in candidates:
        yield each["value"], "count", each["count"], question["candidates_stderr"], None, None
    for entry in chain(overall_shares(question), candidates):
        # After its bucket, no name can begin a formula.
        for name in entry.get("names", ()):
            yield f"{entry['value']} {name}", "name", *_BLANK


def _text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
