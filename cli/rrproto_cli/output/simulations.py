"""A simulation's measured errors in the terminal, beside the planned ones."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import TypeAlias

from rrproto.estimation.scoring import Accuracy, QuestionAccuracy
from rrproto.listing import some_of
from rrproto.planning.forecast import Forecast, QuestionForecast
from rrproto.presentation.figures import CUT_MARK
from rrproto.presentation.words import printable
from rrproto.rounding import counted
from rrproto_cli.output.forecasts import (
    UNITS,
    asking,
    figure,
    in_points,
    kinds,
    points,
    print_privacy,
)
from rrproto_cli.output.long_lists import NAMED
from rrproto_cli.output.terminal import print_table, say

_Measured: TypeAlias = tuple[QuestionForecast, QuestionAccuracy]

_STRINGS_SHOWN = 10
_COVERAGE = "Coverage is how often a 95% interval held the truth."
_COLUMNS = ("planned", "if rare", "measured", "adjusted", "coverage")


def print_simulation(
    found: Forecast, measured: Sequence[QuestionAccuracy], trials: int, *, brief: bool
) -> None:
    """A brief one has a row for each kind of question."""
    size = f"{counted(trials, 'trial')} of {counted(found['clients'], 'client')}"
    say(f"{found['task']}: {size}{asking(found)}.\n")
    pairs = list(zip(found["questions"], measured, strict=True))
    if brief:
        _print_kinds(pairs)
    else:
        _print_questions(pairs)
    print_privacy(found)


def _print_questions(pairs: Sequence[_Measured]) -> None:
    rows = []
    for each, accuracy in pairs:
        planned = figure(each["expected_rmse"]), figure(each["rare_rmse"])
        rows.append([printable(each["name"]), each["mechanism"], *planned, *_cells(accuracy)])
        for error in each.get("quantile_errors", ()):
            own = _cells(accuracy["levels"][str(error["level"])])
            rows.append([f"  p{100 * error['level']:.10g}", "", figure(error["rmse"]), "", *own])
        for label, part in (
            ("mean", accuracy.get("mean")),
            ("unclamped", accuracy.get("unclamped")),
            ("bins", accuracy.get("bins")),
            ("quantiles", None if "levels" in accuracy else accuracy.get("quantiles")),
            ("conversions", accuracy.get("conversions")),
            ("groups", accuracy.get("group_means")),
        ):
            if part:
                rows.append([f"  {label}", "", "", "", *_cells(part)])
    print_table(["question", "mechanism", *_COLUMNS], rows)
    say(f"\nErrors are the RMSE {UNITS}. {_COVERAGE}")
    for each, accuracy in pairs:
        if "levels" in accuracy:
            say(
                f"{printable(each['name'])}: its first rows are of its quantiles"
                f"{', and relative (0.01 is 1%)' * each['relative']}. The plan supposes a bell in "
                "the middle of the scale."
            )
        if each["type"] == "signature":
            say(
                f"{printable(each['name'])}: the plan is for a rare signature, and a common one "
                "has a larger error."
            )
        if "unclamped" in accuracy:
            row = '"mean"' if "mean" in accuracy else "Its first row"
            say(
                f"{printable(each['name'])}: some numbers are outside its range. {row} is "
                'against the clamped mean, and "unclamped" against the true one.'
            )
        if (strings := accuracy.get("estimates")) is not None:
            shown = ", ".join(
                f"{printable(string['value'])}{CUT_MARK * ('cut' in string)} {string['share']:.2%}"
                for string in strings[:_STRINGS_SHOWN]
            )
            what = "strings" if each["type"] == "text" else "buckets"
            say(
                f"{printable(each['name'])}: the last trial found {len(strings):,} {what}, "
                f"{accuracy['false_strings']:,} of them false. {shown}"
            )


def _cells(accuracy: Accuracy) -> list[str]:
    mse, adjusted, coverage = accuracy["mse"], accuracy["adjusted_mse"], accuracy["coverage"]
    if mse is None or adjusted is None or coverage is None:
        return ["-", "-", "-"]
    return [figure(math.sqrt(mse)), figure(math.sqrt(adjusted)), f"{coverage:.1%}"]


def _print_kinds(pairs: Sequence[_Measured]) -> None:
    rows = [
        [kind, f"{len(positions):,}", *_summary([pairs[position] for position in positions])]
        for kind, positions in kinds([each for each, _ in pairs]).items()
    ]
    print_table(["kind", "questions", *_COLUMNS], rows)
    units = in_points([each for each, _ in pairs])
    say(f"\nErrors are the RMSE {units}. {_COVERAGE} --all lists every question.")
    errors = {
        each["name"]: math.sqrt(mse) / each["span"]
        for each, accuracy in pairs
        if (mse := _planned_figure(accuracy)["mse"]) is not None
    }
    if worst := sorted(errors, key=errors.__getitem__, reverse=True)[:NAMED]:
        named = (f"{printable(name)} {points([(errors[name], 1)])}" for name in worst)
        say(f"The largest errors: {', '.join(named)}.")
    notes = {
        "some figures had too few reports, and are not scored.": [
            each for each, found in pairs if "unsupported" in _planned_figure(found)
        ],
        "some numbers are outside the range, and errors are against the clamped mean.": [
            each for each, found in pairs if "unclamped" in found and "levels" not in found
        ],
        "the last trial found strings or buckets that nobody holds.": [
            each for each, found in pairs if found.get("false_strings")
        ],
    }
    for note, questions in notes.items():
        if questions:
            say(f"{some_of([printable(each['name']) for each in questions], NAMED)}: {note}")


def _summary(pairs: Sequence[_Measured]) -> list[str]:
    scored = [(_planned_figure(accuracy), each["span"]) for each, accuracy in pairs]
    coverages = [each["coverage"] for each, _ in scored if each["coverage"] is not None]
    return [
        points((each["expected_rmse"], each["span"]) for each, _ in pairs),
        points((each["rare_rmse"], each["span"]) for each, _ in pairs),
        points((_root(each["mse"]), span) for each, span in scored),
        points((_root(each["adjusted_mse"]), span) for each, span in scored),
        f"{fmean(coverages):.1%}" if coverages else "-",
    ]


def _planned_figure(accuracy: QuestionAccuracy) -> Accuracy:
    """With breakdowns, a number's planned error is that of one group's mean, or quantiles."""
    return accuracy if "levels" in accuracy else accuracy.get("group_means", accuracy)


def _root(mse: float | None) -> float | None:
    return None if mse is None else math.sqrt(mse)
