"""A file as rows of cells: decompressed, decoded and split, but not yet understood."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import chardet
import clevercsv

from rrproto.errors import InputError
from rrproto.limits import MAX_ROW_CHARACTERS, MIB

DELIMITERS = (",", ";", "\t", "|")
# For a file of one column, whose values may hold any of the above.
NO_DELIMITER = "\x1f"

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")
_DIALECT_SAMPLE = 8_192
_GZIP_SIGNATURE = b"\x1f\x8b"
_SAVE_AS_CSV = 'save it as "CSV UTF-8"'


class TextFile:
    """A delimited file that can be read many times, with the same result."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise InputError(
                f"{path} is a folder or a pipe; give a file, which can be checked before it is used"
            )
        with self._open() as file:
            self._version = self._read_version()
            head = file.read(MIB)
        found = chardet.detect(head, max_bytes=MIB, include_encodings=_ENCODINGS)["encoding"]
        self.encoding = (found or "ascii").lower().replace("ascii", "utf-8")
        sample = head.decode(self.encoding, errors="replace")
        if "\0" in sample:
            raise InputError(f"{path} is not a text file; if it is a workbook, {_SAVE_AS_CSV}")
        dialect = clevercsv.Detector().detect(sample[:_DIALECT_SAMPLE], delimiters=list(DELIMITERS))
        self.likely_delimiter: str = (dialect and dialect.delimiter) or DELIMITERS[0]

    def rows(self, delimiter: str) -> Iterator[list[str]]:
        """Yield every row, an empty line as no cells."""
        if self._read_version() != self._version:
            raise InputError(f"{self.path} changed while it was in use; run the command again")
        csv.field_size_limit(MAX_ROW_CHARACTERS)
        number = 1
        lines: list[str] = []  # of the row in hand
        try:
            with self._open() as file:
                source = _copy_lines(io.TextIOWrapper(file, self.encoding, newline=""), lines)
                for row in csv.reader(source, delimiter=delimiter, skipinitialspace=True):
                    if len(lines) > 1:
                        # A stray quote swallows rows, and only strict parsing notices.
                        next(
                            csv.reader(
                                lines, delimiter=delimiter, skipinitialspace=True, strict=True
                            )
                        )
                    yield row if len(row) > 1 or not lines[0].isspace() else []
                    lines.clear()
                    number += 1
        except csv.Error:
            raise InputError(
                f"{self.path}, row {number}: a quote is opened and not properly closed; "
                'inside a quoted cell, write a quote as ""'
            ) from None
        except _LongRowError:
            raise InputError(
                f"{self.path}, row {number}: a row is limited to {MAX_ROW_CHARACTERS:,} "
                "characters; look for a quote that is never closed"
            ) from None
        except UnicodeError:
            raise InputError(
                f"{self.path} starts as {self.encoding} text, but row {number} or one soon after "
                f"it is not; {_SAVE_AS_CSV}"
            ) from None

    def _read_version(self) -> tuple[int, int] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def _open(self) -> Iterator[BinaryIO | gzip.GzipFile]:
        try:
            with self.path.open("rb") as file:
                packed = file.peek().startswith(_GZIP_SIGNATURE)
                yield gzip.GzipFile(fileobj=file) if packed else file
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self.path} is a damaged gzip file; fetch it again") from None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None


class _LongRowError(Exception):
    """A row would not fit in bounded memory."""


def _copy_lines(text: TextIO, row_lines: list[str]) -> Iterator[str]:
    """Yield each line, and append it to `row_lines`, which the caller empties after a row."""
    size = 0
    while line := text.readline(MAX_ROW_CHARACTERS + 1):
        size = size + len(line) if row_lines else len(line)
        if size > MAX_ROW_CHARACTERS:
            raise _LongRowError
        row_lines.append(line)
        yield line
