"""A data file as the user named it, and what every format makes of it: rows of text."""

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rrproto.errors import InputError

# For a file of one column, whose values may hold any delimiter, and for one that is not text.
NO_DELIMITER = "\x1f"

_GZIP_SIGNATURE = b"\x1f\x8b"


@dataclass(frozen=True)
class DataFile:
    """A path, with the options that say how to read it."""

    path: Path
    encoding: str | None = None
    sheet: str | None = None

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO | gzip.GzipFile]:
        if self.path.exists() and not self.path.is_file():
            raise InputError(
                f"{self} is a folder or a pipe; give a file, which can be checked before it is used"
            )
        try:
            with self.path.open("rb") as file:
                packed = file.peek().startswith(_GZIP_SIGNATURE)
                yield gzip.GzipFile(fileobj=file) if packed else file
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self} is a damaged gzip file; fetch it again") from None
        except OSError as error:
            raise InputError(f"cannot read {self}: {error.strerror}") from None


class Source(ABC):
    """The rows of a file, which can be read many times with the same result."""

    # What may stand between cells. Of two that fit equally well, the first is taken.
    delimiters: tuple[str, ...] = (NO_DELIMITER,)
    # The columns, in a format that names them itself and so has no header among its rows.
    names: list[str] | None = None
    # Whether the format tells numbers from text, and blank cells from missing ones.
    typed = True

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.notes: list[str] = []
        self._version = self._read_version()

    def rows(self, delimiter: str) -> Iterator[list[str]]:
        """Yield every row, an empty line as no cells."""
        if self._read_version() != self._version:
            raise InputError(f"{self.file} changed while it was in use; run the command again")
        return self._rows(delimiter)

    @abstractmethod
    def _rows(self, delimiter: str) -> Iterator[list[str]]: ...

    def _read_version(self) -> tuple[int, int] | None:
        if not self.file.path.exists():
            return None
        status = self.file.path.stat()
        return status.st_size, status.st_mtime_ns
