"""`demo` and `run`: the whole system on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from rrproto_cli.terminal import JsonOption


def demo(as_json: JsonOption = False) -> None:
    """Run the whole system on census figures, and show estimate beside truth."""
    from rrproto_cli.trial import run_demo

    run_demo(as_json)


def run(
    task: Annotated[Path, typer.Argument(metavar="TASK.toml", help="The task file.")],
    data: Annotated[Path, typer.Argument(metavar="DATA.csv", help="A row for each person.")],
    count_column: Annotated[
        str | None, typer.Option(metavar="C", help="How many people each row stands for.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a task on your own file, through both real services on loopback.

    One machine plays every party, which protects people only against readers of the result.
    """
    from rrproto_cli.trial import run_file

    run_file(task, data, count_column, as_json)
