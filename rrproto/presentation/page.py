"""The results page: one file with no script, which asks the network for nothing."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Reversible, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from rrproto.presentation import trends, words
from rrproto.presentation.figures import Section, common_axis, sections
from rrproto.protocol.release import QuestionRelease, Release
from rrproto.rounding import round_up

if TYPE_CHECKING:
    from rrproto.protocol.release import BudgetStatus, Status

_STYLE = (files(__package__) / "templates" / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)

_LISTED_WITHHELD = 10


@dataclass(frozen=True)
class _Shown:
    """The part of a question that fits on the page."""

    question: QuestionRelease
    sections: list[Section]
    notes: list[str]


def render(
    name: str, releases: Reversible[Release], status: "Status | None", *, served: bool = False
) -> str:
    """Show the last published round in full, and trends up to it. `served` adds links."""
    newest_first = reversed(releases)
    withheld, latest = _skip_withheld(newest_first)
    shown: list[_Shown] = []
    followed = {}
    if latest:
        # The more questions, the less of each, so that the page's size is bounded.
        count = len(latest["questions"])
        rows, groups, charts = (
            min(max(total // count, least), most)
            for total, least, most in ((400, 5, 40), (48, 1, 12), (90, 1, 6))
        )
        for question in latest["questions"]:
            parts, note = sections(question, rows=rows, groups=groups)
            notes = [words.printable(note, 1_000)] if note else []
            notes += words.question_notes(question)
            shown.append(_Shown(question, parts, notes))
        wanted = {
            each.question["name"]: trends.headline_figures(each.sections, charts) for each in shown
        }
        followed = trends.follow(latest, newest_first, wanted)
    return _TEMPLATES.get_template("task.html").render(
        name=name,
        latest=latest,
        withheld=withheld,
        shown=shown,
        trends=followed,
        status=status,
        served=served,
    )


def render_index(tasks: Sequence[Mapping[str, Any]]) -> str:
    return _TEMPLATES.get_template("index.html").render(tasks=tasks)


def _skip_withheld(newest_first: Iterator[Release]) -> tuple[list[Release], Release | None]:
    withheld: list[Release] = []
    for release in newest_first:
        if release["state"] == "published":
            return withheld, release
        if len(withheld) < _LISTED_WITHHELD:
            withheld.append(release)
    return withheld, None


def _place(number: float, axis: tuple[float, float]) -> float:
    """Where a number lies on an axis, in percent."""
    return round(100 * min(max((number - axis[0]) / (axis[1] - axis[0]), 0), 1), 2)


def _left(budget: "BudgetStatus") -> str:
    """The epsilon that no task holds, rounded down."""
    left = Decimal(repr(budget["epsilon"])) - Decimal(repr(budget["spent_epsilon"]))
    return f"{float(Context(prec=3, rounding=ROUND_FLOOR).plus(max(left, Decimal(0)))):zg}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    style=Markup(_STYLE), policy=CONTENT_SECURITY_POLICY, words=words, common_axis=common_axis
)
_TEMPLATES.filters.update(place=_place, left=_left, round_up=round_up, printable=words.printable)
