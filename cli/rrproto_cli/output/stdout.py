"""Standard output that loses nothing unnoticed."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress


@contextmanager
def checked_stdout() -> Iterator[None]:
    """End with status 2 unless all that the block printed was written.

    Under PYTHONUNBUFFERED Python's own stream drops the rest of a short write. A buffered one
    writes on, and so meets the error.
    """
    if not isinstance(sys.stdout, io.TextIOWrapper):
        yield
        return
    stream = io.TextIOWrapper(
        open(sys.stdout.fileno(), "wb", closefd=False),  # noqa: SIM115
        sys.stdout.encoding,
        errors="backslashreplace",  # users' values, on any terminal
        line_buffering=True,
    )
    try:
        with redirect_stdout(stream):
            try:
                yield
            except SystemExit as ending:
                if ending.code:
                    raise
        stream.flush()
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        with suppress(OSError):  # it was reported, or the command has failed anyway
            stream.close()
