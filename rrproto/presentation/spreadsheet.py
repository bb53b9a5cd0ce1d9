"""Releases as CSV, one figure a row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from rrproto.presentation.figures import all_figures
from rrproto.protocol.release import Release

COLUMNS = (
    *("task", "task_id", "round", "opened_at", "closed_at", "question"),
    *("group", "value", "statistic", "estimate", "stderr", "low", "high"),
)

_ROWS_IN_PIECE = 2_000
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


def csv_pieces(releases: Iterable[Release]) -> Iterator[str]:
    """Yield the document a few thousand rows at a time."""
    rows = _rows(releases)
    while piece := list(islice(rows, _ROWS_IN_PIECE)):
        text = io.StringIO()
        csv.writer(text).writerows(piece)
        yield text.getvalue()


def _rows(releases: Iterable[Release]) -> Iterator[tuple[object, ...]]:
    yield COLUMNS
    for release in releases:
        times = release["opened_at"], release["closed_at"]
        start = release["task"], release["task_id"], release["round"], *times
        if release["state"] == "withheld":
            yield *start, "", "", _text(release.get("reason", "")), "withheld", "", "", "", ""
        for question in release.get("questions", ()):
            name = _text(question["name"])
            for statistic, group, value, *numbers, supported in all_figures(question, derived=True):
                cells = numbers if supported else [""] * len(numbers)
                yield *start, name, _text(group), _text(value), statistic, *cells


def _text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
