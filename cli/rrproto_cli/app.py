"""The tree of commands, and the one place where errors become messages."""

import sys

import typer

from rrproto.errors import RRProtoError
from rrproto_cli.terminal import warn

app = typer.Typer(
    help="Statistics from people without anyone holding a person's answer.",
    epilog="Example: rrproto demo",
    no_args_is_help=True,
    add_completion=False,
    # Pretty tracebacks can print local variables, and so answers and keys.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _root() -> None:
    pass


def run() -> None:
    try:
        app(prog_name="rrproto")
    except RRProtoError as error:
        warn(f"Error: {error}")
        sys.exit(2)
