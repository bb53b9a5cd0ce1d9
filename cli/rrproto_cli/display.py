"""A release in the terminal: tables with bars and intervals."""

from collections.abc import Mapping

from rich.cells import cell_len
from rich.table import Column, Table

from rrproto.release import Figures, QuestionRelease, Release
from rrproto_analyzer.results import words
from rrproto_analyzer.results.figures import (
    Figure,
    Key,
    Section,
    all_figures,
    common_axis,
    sections,
)
from rrproto_cli.terminal import out

_ROWS = 25
_GROUPS = 8
_WIDEST = 110
_LABEL_WIDTH = 26
_EIGHTHS = " ▏▎▍▌▋▊▉█"


def print_release(release: Release, truths: Mapping[str, Figures] | None = None) -> None:
    """Print one round, beside the exact figures of the questions that `truths` names."""
    _print(f"{release['task']}, round {release['round']}: {words.round_summary(release)}", "bold")
    if release["state"] == "withheld":
        _print(f"Withheld: {release.get('reason', '')}")
    for question in release.get("questions", ()):
        _print_question(question, (truths or {}).get(question["name"]))
    out.print()
    _print(words.privacy_statement(release["privacy"]))


def _print_question(question: QuestionRelease, truth: Figures | None) -> None:
    out.print()
    _print(f"{question['name']} ({words.question_summary(question)})", "bold")
    shown, note = sections(question, rows=_ROWS, groups=_GROUPS)
    exact = None
    if truth is not None:
        keys = {figure.key for section in shown for figure in section.figures}
        exact = {figure.key: figure.estimate for figure in all_figures(truth) if figure.key in keys}
    for position, section in enumerate(shown):
        if position:
            out.print()
        if len(shown) > 1:
            _print(f"{section.title}:")
        out.print(_table(section, common_axis(section, shown), exact))
        if section.note:
            _print(section.note, "dim")
    for sentence in filter(None, (note, *words.question_notes(question))):
        _print(sentence, "dim")


def _table(section: Section, axis: tuple[float, float], exact: Mapping[Key, float] | None) -> Table:
    show = words.number_format(section)
    columns = {"estimate": [show(figure.estimate) for figure in section.figures]}
    if section.figures[0].low is not None:
        columns["95% interval"] = [" to ".join(map(show, each.ends)) for each in section.figures]
    if exact is not None:
        # A string that nobody holds has no entry in the truth.
        absent = {"share": show(0)}
        columns["truth"] = [
            show(exact[figure.key]) if figure.key in exact else absent.get(figure.statistic, "")
            for figure in section.figures
        ]
    labels = [_encodable(words.printable(figure.label, 80)) for figure in section.figures]
    room = min(out.width, _WIDEST) - 2
    room -= sum(2 + max(map(len, (heading, *cells))) for heading, cells in columns.items())
    label_width = min(max(map(cell_len, labels)), max(_LABEL_WIDTH, room - 30))
    bar_width = max(room - label_width - 1, 0)
    bars = [_bar(figure, axis, bar_width) for figure in section.figures]
    table = Table(
        Column(width=label_width, overflow="fold"),
        *(Column(heading, justify="right", overflow="fold") for heading in columns),
        Column(style="cyan", no_wrap=True, overflow="crop"),
        box=None,
        pad_edge=False,
        header_style="dim",
    )
    for row in zip(labels, *columns.values(), bars, strict=True):
        table.add_row(*row)
    return table


def _bar(figure: Figure, axis: tuple[float, float], width: int) -> str:
    """Draw from zero to the estimate, with a line on to the far end of the interval."""

    def place(number: float) -> float:
        return min(max((number - axis[0]) / (axis[1] - axis[0]), 0), 1) * width

    full, line = ("#", "-") if out.options.ascii_only else ("█", "─")
    zero, tip = round(place(0)), place(figure.estimate)
    if tip < zero:
        whisker = line * max(round(tip) - round(place(figure.ends[0])), 0)
        return (whisker + full * (zero - round(tip))).rjust(zero)
    if out.options.ascii_only:
        bar = full * round(tip - zero)
    else:
        cells, eighths = divmod(round((tip - zero) * 8), 8)
        bar = full * cells + _EIGHTHS[eighths].strip()
    return (" " * zero + bar).ljust(round(place(figure.ends[1])), line)


def _print(text: str, style: str = "") -> None:
    out.print(_encodable(words.printable(text, 1_000)), style=style, width=min(out.width, _WIDEST))


def _encodable(text: str) -> str:
    return text.encode(out.encoding, "backslashreplace").decode(out.encoding)
