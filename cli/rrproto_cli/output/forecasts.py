"""A plan in the terminal. However many questions it has, it can fit one screen."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal

from rich.progress import Progress

from rrproto.listing import some_of
from rrproto.planning.forecast import Forecast, Price, QuestionForecast
from rrproto.planning.questions.planner import FEW, QuantileError
from rrproto.planning.questions.registry import PLANNERS
from rrproto.presentation.words import permanent_statement, printable, privacy_statement
from rrproto.protocol.task import Terms
from rrproto.questions.questionnaire import Ask
from rrproto.questions.registry import QUESTION_TYPES
from rrproto.randomizing.matrix import MatrixResponse
from rrproto.rounding import round_up
from rrproto_cli.output.long_lists import NAMED
from rrproto_cli.output.terminal import err, print_table, say

UNITS = "of one share (0.01 is one point), or of a mean in its own units"
_POINTS = "in points, of one share or of a mean's range"
_ERRORS: dict[str, Literal["expected_rmse", "rare_rmse", "local_only_rmse", "central_rmse"]] = {
    "error": "expected_rmse",
    "if rare": "rare_rmse",
    "no shuffler": "local_only_rmse",
    "curator": "central_rmse",
}
_BESIDE = (
    '"If rare" is for a figure of 1%. The last two are at the same epsilon, with local noise alone '
    "and with a trusted curator."
)
_MOSTLY_SPENT = 0.9
# A share with more error than this has a 95% interval that spans most of 0 to 1.
_USELESS_RMSE = 0.2
_MOSTLY_NOISE = "mostly noise. Raise min_batch or epsilon, or ask less."
_NO_STRING = "no string would be found. Raise min_batch or epsilon, or lower max_bytes."
_NO_SIGNATURE = "no signature would be found. Raise min_batch, epsilon or its weight, or ask less."


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))


def print_forecast(
    found: Forecast, terms: Terms, target_error: float | None, *, brief: bool
) -> None:
    """A brief one has a row for each kind of question."""
    rounds = "one round" if found["rounds"] == 1 else f"{found['rounds']:,} rounds"
    if per := terms.promise.per:
        rounds = f"until it is stopped, in each window of {per}, up to {rounds}"
    say(f"{found['task']}: {rounds} of at least {found['clients']:,} clients{asking(found)}.\n")
    if brief:
        _print_kinds(found)
    else:
        _print_questions(found)
    say("")
    print_privacy(found)
    totals = found.get("totals", [])
    if brief:
        totals = [each for each in totals if each["after"] == "one year"] or totals[:1]
    for total in totals:
        windows = "" if total["windows"] == 2 else f" ({total['windows']:,} windows)"
        say(f"After {total['after']}{windows}: {_price(total)}.")
    if found["proven_epsilon"] < _MOSTLY_SPENT * terms.promise.epsilon:
        say(
            f"Only epsilon {round_up(found['proven_epsilon'])} of the promise is used, since "
            f"{_why_unspent(terms)}, or lower epsilon for a smaller charge."
        )
    if terms.questionnaire.masked_bytes:
        say("Secure aggregation needs the client and the shuffler's operator to opt in.")
    charge = found["charge"]
    if not brief:
        gaussian = _price(charge["gaussian"]) if charge["gaussian"] else "no price"
        say(
            f"Charge to budget {charge['budget']}{' for each window' if per else ''}: "
            f"{_price(charge['sum'])} under the sum rule, which is the default; "
            f"{gaussian} as the first task under the gaussian rule."
        )
    say(f"A client sends {found['report_bytes']:,} bytes a round, sealed.{_decoys(found)}")
    if "clients_needed" in found:
        say(f"An error of {target_error:g} needs a min_batch of about {found['clients_needed']:,}.")


def print_privacy(found: Forecast) -> None:
    say(f"Promise: {privacy_statement(found['privacy'])}")
    if not found["shuffling_helps"]:
        gain = "Decoys gain" if "round_decoys" in found else "Shuffling gains"
        say(f"{gain} nothing here: the clients' own noise keeps the promise by itself.")


def asking(found: Forecast) -> str:
    count = len(found["questions"])
    return "" if count == 1 else f", who each answer {answered(found['ask'], count)}"


def answered(ask: Ask, questions: int) -> str:
    if ask == "all":
        return "every question"
    return f"{ask} of {questions:,} questions, picked at random"


def kinds(questions: Sequence[QuestionForecast]) -> dict[str, list[int]]:
    """Return the positions of each type of question, with breakdowns and without."""
    found: dict[str, list[int]] = {
        name + grouped: []
        for name in (*QUESTION_TYPES, "quantiles")
        for grouped in ("", ", by group")
    }
    for position, each in enumerate(questions):
        kind = "quantiles" if "quantile_errors" in each else each["type"]
        found[kind + ", by group" * (each["groups"] > 1)].append(position)
    return {kind: positions for kind, positions in found.items() if positions}


def points(errors: Iterable[tuple[float | None, float]]) -> str:
    """Give the root mean square of errors, each with its span, in hundredths of that."""
    squares = [(100 * error / span) ** 2 for error, span in errors if error is not None]
    if not squares:
        return "-"
    return f"{float(f'{math.sqrt(math.fsum(squares) / len(squares)):.3g}'):,.12g}"


def in_points(questions: Sequence[QuestionForecast]) -> str:
    relative = any(each.get("relative") for each in questions)
    return _POINTS + ", or in percent of a quantile on a log scale" * relative


def figure(number: float | None) -> str:
    return "-" if number is None else f"{number:.3g}"


def _print_questions(found: Forecast) -> None:
    picks = found["ask"] != "all"
    print_table(
        ["question", *["asked"] * picks, "mechanism", "local epsilon", *_ERRORS],
        (
            [
                printable(each["name"]),
                *[f"{100 * each['pick_chance']:.3g}%"] * picks,
                each["mechanism"],
                round_up(each["local_epsilon"]),
                *(figure(each[key]) for key in _ERRORS.values()),
            ]
            for each in found["questions"]
        ),
    )
    say(f"\nError is the RMSE {UNITS}. {_BESIDE}")
    notes: dict[str, list[str]] = {}
    for question in found["questions"]:
        for note in _notes(question, found):
            notes.setdefault(note, []).append(printable(question["name"]))
    for note, names in notes.items():
        say(f"{', '.join(names)}: {note}")


def _print_kinds(found: Forecast) -> None:
    questions, rows = found["questions"], []
    for kind, positions in kinds(questions).items():
        own = [questions[position] for position in positions]
        errors = (points((each[key], each["span"]) for each in own) for key in _ERRORS.values())
        rows.append([kind, f"{len(own):,}", *errors])
    print_table(["kind", "questions", *_ERRORS], rows)
    say(f"\nError is the RMSE {in_points(questions)}. {_BESIDE}")
    worst = sorted(questions, key=lambda each: -each["expected_rmse"] / each["span"])
    errors_of = {each["name"]: points([(each["expected_rmse"], each["span"])]) for each in worst}
    named = [f"{printable(name)} {error}" for name, error in errors_of.items()]
    largest = f"The largest errors: {', '.join(named[:NAMED])}. "
    say(f"{largest * (len(set(errors_of.values())) > 1)}--all lists every question.")
    for note in (_MOSTLY_NOISE, _NO_STRING, _NO_SIGNATURE):
        if names := [printable(each["name"]) for each in worst if note in _notes(each, found)]:
            say(f"{some_of(names, 1)}: {note}")
    for each in [each for each in worst if each["type"] == "signature"][:NAMED]:
        if each["least_share_found"]:
            say(f"{printable(each['name'])}: {_finding_note(each, found)}")
    if permanent := [each for each in questions if "permanent_epsilon" in each]:
        most = max(each["permanent_rmse"] for each in permanent)
        say(
            f"{some_of([printable(each['name']) for each in permanent], 1)}: up to "
            f"{points([(most, 1)])} points of permanent noise, which does not average out."
        )


def _notes(question: QuestionForecast, found: Forecast) -> Iterator[str]:
    if bounds := question.get("error_bounds"):
        yield (
            f"whatever the truth, with {bounds['confidence']:.0%} confidence the error is at most "
            f"{bounds['hoeffding']:.3g} (Hoeffding) or {bounds['chebyshev']:.3g} (Chebyshev)."
        )
    if "permanent_epsilon" in question:
        yield (
            f"permanent noise alone gives an error of {question['permanent_rmse']:.3g}, which does "
            f"not average out over rounds. {permanent_statement(question['permanent_epsilon'])}"
        )
    if errors := question.get("quantile_errors"):
        yield _quantile_note(errors, relative=question["relative"])
    if "conversion_rmse" in question and question["expected_rmse"] <= _USELESS_RMSE:
        yield (
            f"a conversion from a step that {FEW:.0%} reach has an error of up to "
            f"{points([(question['conversion_rmse'], 1)])} points."
        )
    of_a_share = (
        question.get("relative") or PLANNERS.by_name()[question["type"]].error_of == "one share"
    )
    if question["type"] == "signature":
        yield "its error is for a rare signature, and a common one's is larger."
    if "least_share_found" in question:
        yield _finding_note(question, found)
    elif of_a_share and question["expected_rmse"] > _USELESS_RMSE:
        yield _MOSTLY_NOISE


def _finding_note(question: QuestionForecast, found: Forecast) -> str:
    is_text, share = question["type"] == "text", question["least_share_found"]
    if not share:
        return _NO_STRING if is_text else _NO_SIGNATURE
    if is_text:
        return f"a string that {100 * share:.3g}% of clients hold is found nine times in ten."
    alone = " In a task of its own it takes fewer." * (len(found["questions"]) > 1)
    return (
        f"a signature that {math.ceil(share * found['clients']):,} clients have "
        f"({100 * share:.3g}%) is found nine times in ten.{alone}"
    )


def _quantile_note(errors: Sequence[QuantileError], *, relative: bool) -> str:
    each = ", ".join(
        f"p{100 * error['level']:.10g} at {float(figure(error['at'])):,.12g}: "
        + (f"{points([(error['rmse'], 1)])}%" if relative else figure(error["rmse"]))
        for error in errors
    )
    if relative:
        return f"its error is relative, of the quantiles of a log-normal in mid-range ({each})."
    return f"its error is of the quantiles of a bell curve in mid-range ({each})."


def _decoys(found: Forecast) -> str:
    if not (decoys := found.get("round_decoys")):
        return ""
    if decoys["expected"] < decoys["most"]:
        return (
            f" The shuffler adds about {decoys['expected']:,} decoys, at most {decoys['most']:,}."
        )
    return f" The shuffler adds {decoys['most']:,} decoys."


def _why_unspent(terms: Terms) -> str:
    if all(isinstance(each, MatrixResponse) for each in terms.questionnaire.mechanisms):
        return "the probabilities are given. Make the truth likelier for less error"
    return "the local epsilon is capped. Raise max_local_epsilon for less error"


def _price(price: Price) -> str:
    return f"epsilon {round_up(price['epsilon'])}, delta {round_up(price['delta'])}"
