"""`results`, with the analyzer's config or a reader's."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rrproto.errors import InputError
from rrproto_cli.output.terminal import JsonOption, config_option, out, warn

if TYPE_CHECKING:
    from rrproto.presentation.pieces import Selection

WAIT_RAN_OUT = 3
_PRINTED_ROUNDS = 5


def results(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name.")],
    config: Annotated[Path, config_option("The analyzer's or a reader's")],
    round_number: Annotated[
        int | None, typer.Option("--round", min=0, max=10**8, metavar="N", help="Only this round.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Only rounds closed since a date, or 7d ago.",
        ),
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Wait for a release; exit with 3 if none comes."),
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print one row for each figure.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page.")
    ] = None,
) -> None:
    """Show a task's releases."""
    from rrproto.presentation.spreadsheet import csv_pieces
    from rrproto_analyzer.results.archive import parse_since
    from rrproto_cli.fetching import fetch

    if as_json and as_csv:
        raise InputError("--json and --csv both print to standard output; give one of them")
    if wait is not None and not wait >= 0:
        raise InputError("--wait is a number of seconds, from 0")
    since_ms = None if since is None else parse_since(since)
    with fetch(config, name, round_number, since_ms, wait or 0) as (releases, status):
        if not releases:
            narrowed = round_number is not None or since is not None
            warn(
                f"{name!r} has no {'such ' if narrowed else ''}release yet "
                f"({status['rounds_released']:,} of its {status['rounds']:,} rounds are released). "
                + status["explanation"]
            )
        if html and (releases or wait is None):
            from rrproto.presentation.page import render
            from rrproto_cli.setup.files import PUBLIC, write_file

            write_file(html, render(name, releases, status).encode(), PUBLIC)
            warn(f"Wrote {html}.")
        if as_json:
            sys.stdout.buffer.writelines(part.encode() for part in releases.json_text())
        elif as_csv:
            sys.stdout.buffer.writelines(piece.encode() for piece in csv_pieces(releases))
        elif not html:
            _print(releases, None if since else _PRINTED_ROUNDS)
        if not releases and wait is not None:
            raise typer.Exit(WAIT_RAN_OUT)


def _print(releases: "Selection", most: int | None) -> None:
    from rrproto_cli.output.release import print_release

    skipped = max(len(releases) - most, 0) if most else 0
    if skipped:
        warn(f"The last {most} of {len(releases):,} rounds; use --round or --since for others.")
    for position, opener in enumerate(releases.openers[skipped:]):
        if position:
            out.print()
        print_release(opener().lazy())
