"""`results`, `compare` and `statement`, with the analyzer's config or a reader's."""

import base64
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from rrproto.errors import InputError
from rrproto.rounding import counted
from rrproto_cli.commands import options
from rrproto_cli.output.terminal import out, print_json, warn

if TYPE_CHECKING:
    from rrproto.analysis.comparing import Comparison
    from rrproto.analysis.pieces import Selection
    from rrproto.protocol.release import Status
    from rrproto_analyzer.results.query import Query

WAIT_RAN_OUT = 3
_PRINTED_ROUNDS = 5

ReadingConfigOption: TypeAlias = Annotated[Path, options.config("The analyzer's or a reader's")]
RoundOption: TypeAlias = Annotated[
    int | None, typer.Option("--round", min=0, max=10**8, metavar="N", help="Only this round.")
]
SinceOption: TypeAlias = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only rounds closed since a date, or 7d ago.")
]
UntilOption: TypeAlias = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only rounds closed before a date, or 7d ago.")
]


def results(
    name: options.TaskName,
    config: ReadingConfigOption,
    round_number: RoundOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    question: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this question.")
    ] = None,
    rollup: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Pool the rounds of each 7d, 1mo or so.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Wait for a release; exit with 3 if none comes."),
    ] = None,
    as_json: options.Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print one row for each figure.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page.")
    ] = None,
    changes: Annotated[
        bool,
        typer.Option("--changes", help="Say what changed in the last week and the newest version."),
    ] = False,
) -> None:
    """Show a task's releases."""
    from rrproto.analysis.rollups import read_span, rollups
    from rrproto.presentation.spreadsheet import csv_pieces
    from rrproto_analyzer.results.query import Query
    from rrproto_cli.fetching import fetch

    if as_json and as_csv:
        raise InputError("--json and --csv both print to standard output; give one of them")
    if changes and (as_csv or rollup):
        raise InputError(
            "--changes pools its own weeks and has no CSV; leave out --rollup and --csv"
        )
    if wait is not None and not wait >= 0:
        raise InputError("--wait is a number of seconds, from 0")
    query = Query.of_options(round_number, since, until, question)
    span = None if rollup is None else read_span(rollup)
    with fetch(config, name, query, wait or 0) as (rounds, status):
        if question is not None:
            _check_asked(rounds, question)
        releases = rollups(rounds, span) if span else rounds
        if not releases:
            warn(f"{_why_none(name, query, status)} {status['explanation']}")
        if html and (releases or wait is None):
            from rrproto.presentation.page import render
            from rrproto_cli.setup.files import PUBLIC, write_file

            write_file(html, render(name, releases, status, rounds=rounds).encode(), PUBLIC)
            warn(f"Wrote {html}.")
        if changes:
            _print_changes(name, rounds, as_json)
        elif as_json:
            sys.stdout.buffer.writelines(part.encode() for part in releases.json_text())
        elif as_csv:
            sys.stdout.buffer.writelines(piece.encode() for piece in csv_pieces(releases))
        elif not html:
            _print(releases, None if since else _PRINTED_ROUNDS)
        if not releases and wait is not None:
            raise typer.Exit(WAIT_RAN_OUT)


def _why_none(name: str, query: "Query", status: "Status") -> str:
    released = f"({status['rounds_released']:,} of {counted(status['rounds'], 'round')} released)"
    if query.round_number is not None:
        return (
            f"{name!r} has no release of round {query.round_number} {released}. Rounds are "
            "numbered from 0."
        )
    if (query.since_ms, query.until_ms) != (None, None):
        return f"{name!r} has no release in that time {released}."
    return f"{name!r} has no release yet {released}."


def _check_asked(releases: "Selection", question: str) -> None:
    if any(release["questions"] for release in reversed(releases)):
        return
    if any(release["state"] == "published" for release in releases):
        raise InputError(
            f"none of these rounds has a question {question!r}; leave out --question to see them"
        )


def _print_changes(name: str, rounds: "Selection", as_json: bool) -> None:
    from rrproto.analysis.changes import find_changes
    from rrproto_cli.output.what_changed import print_changes

    found = find_changes(reversed(rounds))
    if as_json:
        print_json({"task": name, **found})
    else:
        print_changes(name, found)


def _print(releases: "Selection", most: int | None) -> None:
    from rrproto_cli.output.release import print_release

    skipped = max(len(releases) - most, 0) if most else 0
    if skipped:
        kind = "rounds" if releases.kind == "releases" else "roll-ups"
        warn(f"The last {most} of {len(releases):,} {kind}; use --round or --since for others.")
    for position, opener in enumerate(releases.openers[skipped:]):
        if position:
            out.print()
        print_release(opener().lazy())


def compare(
    name: options.TaskName,
    config: ReadingConfigOption,
    question: Annotated[str, typer.Option(metavar="NAME", help="The question to compare.")],
    groups: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="A B",
            help="Two groups, such as arm=a arm=b: in the latest round, or over those chosen.",
        ),
    ] = None,
    rounds: Annotated[
        tuple[int, int] | None, typer.Option(metavar="A B", help="Two rounds, by their numbers.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="The rounds that began before a date, and the rest."),
    ] = None,
    round_number: RoundOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: options.Json = False,
) -> None:
    """Test a difference between two groups, or over time. It is the second minus the first."""
    from rrproto_analyzer.results.query import Query
    from rrproto_cli.output.comparison import print_comparison

    if sum(way is not None for way in (groups, rounds, split)) != 1:
        raise InputError("say what to compare with one of --groups, --rounds and --split")
    if round_number is not None and not groups:
        raise InputError("--round goes with --groups; for two rounds, give --rounds A B")
    query = Query.of_options(round_number, since, until, question)
    if groups:
        found, sides = _groups(config, name, query, question, groups), groups
    elif rounds:
        found = _rounds(config, name, query, question, rounds)
        sides = f"round {rounds[0]}", f"round {rounds[1]}"
    else:
        found, sides = _split(config, name, query, question, split), ("before", "after")
    if as_json:
        print_json({"task": name, **found})
    else:
        print_comparison(name, found, sides)


def _groups(
    config: Path, name: str, query: "Query", question: str, groups: tuple[str, str]
) -> "Comparison":
    from rrproto.analysis.comparing import compare_groups
    from rrproto_cli.fetching import fetch

    with fetch(config, name, query) as (releases, _):
        if query.since_ms is not None or query.until_ms is not None:
            return compare_groups(releases, question, groups)
        latest = next((each for each in reversed(releases) if each["questions"]), None)
        return compare_groups([latest] if latest else [], question, groups)


def _rounds(
    config: Path, name: str, query: "Query", question: str, numbers: tuple[int, int]
) -> "Comparison":
    from rrproto.analysis.comparing import compare_rounds
    from rrproto_cli.fetching import fetch

    if numbers[0] == numbers[1] or not all(0 <= number <= 10**8 for number in numbers):
        raise InputError("--rounds takes the numbers of two different rounds, from 0")
    first, second = (fetch(config, name, replace(query, round_number=each)) for each in numbers)
    with first as (one, _), second as (other, _):
        return compare_rounds(one, other, question)


def _split(
    config: Path, name: str, query: "Query", question: str, when: str | None
) -> "Comparison":
    from rrproto.analysis.comparing import compare_rounds
    from rrproto.analysis.selecting import split_at
    from rrproto_analyzer.results.query import read_time
    from rrproto_cli.fetching import fetch

    time_ms = read_time("--split", when) or 0
    with fetch(config, name, query) as (releases, _):
        return compare_rounds(*split_at(releases, time_ms), question)


def statement(
    name: options.TaskName, config: ReadingConfigOption, as_json: options.Json = False
) -> None:
    """Describe a task for a privacy review, in Markdown."""
    from rrproto.presentation.statement import privacy_in_force, statement
    from rrproto.protection.registry import protection_of
    from rrproto.protocol.wire import parse_task
    from rrproto_cli.fetching import fetch_definition

    definition = fetch_definition(config, name)
    task = parse_task(base64.b64decode(definition["task"]))
    privacy = privacy_in_force(task, protection_of(task.terms).privacy(), definition["latest"])
    markdown = statement(task, privacy, definition)
    if as_json:
        print_json(
            {"task": name, "task_id": task.id.hex(), "privacy": privacy, "markdown": markdown}
        )
    else:
        sys.stdout.buffer.write(markdown.encode())
