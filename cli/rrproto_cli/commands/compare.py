"""`compare`, with the analyzer's config or a reader's."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rrproto.errors import InputError
from rrproto_cli.commands.results import (
    NameArgument,
    ReadingConfigOption,
    RoundOption,
    SinceOption,
    UntilOption,
)
from rrproto_cli.output.terminal import JsonOption, print_json

if TYPE_CHECKING:
    from rrproto.analysis.comparing import Comparison
    from rrproto_cli.fetching import Query


def compare(
    name: NameArgument,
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
    as_json: JsonOption = False,
) -> None:
    """Test a difference between two groups, or over time. It is the second minus the first."""
    from rrproto_cli.fetching import Query
    from rrproto_cli.output.comparison import print_comparison

    if sum(way is not None for way in (groups, rounds, split)) != 1:
        raise InputError("say what to compare with one of --groups, --rounds and --split")
    if round_number is not None and not groups:
        raise InputError("--round goes with --groups; for two rounds, give --rounds A B")
    query = Query.of(round_number, since, until, question)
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
