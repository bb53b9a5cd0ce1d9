"""What all commands share: the two output streams and the common options."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from rich.console import Console
from rich.table import Table

# Markup and emoji codes are off so that users' text stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

ConfigOption: TypeAlias = Annotated[
    Path,
    typer.Option("--config", envvar="RRPROTO_CONFIG", metavar="FILE", help="The config.toml."),
]
JsonOption: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, allow_nan=False) + "\n")


def say(sentence: str) -> None:
    """Print a result in words, unwrapped so that it can be copied and searched."""
    out.print(sentence, soft_wrap=True)


def warn(sentence: str) -> None:
    err.print(sentence, soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in columns:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    out.print(table)
