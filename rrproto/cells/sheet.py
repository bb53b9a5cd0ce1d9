"""What reading cells needs of a file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Protocol

from rrproto.cells.text import tidy
from rrproto.errors import InputError


@dataclass
class Chunk:
    """Rows as wide as the header, and the number that a spreadsheet shows beside each."""

    numbers: list[int] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list, repr=False)

    def cells(self, position: int) -> list[str]:
        """Return one column, tidied."""
        cells = list(map(itemgetter(position), self.rows))
        tidied = {cell: tidy(cell) for cell in set(cells)}
        return list(map(tidied.__getitem__, cells))


class Sheet(Protocol):
    """A header, and rows below it."""

    path: Path
    header: list[str]
    delimiter: str
    # Whether the format tells numbers from text.
    typed: bool

    def has(self, column: str) -> bool: ...

    def position(self, column: str) -> int:
        """Find a column by its name. Raises InputError."""

    def chunks(self) -> Iterator[Chunk]: ...

    def error(self, number: int, position: int, problem: str) -> InputError:
        """Say what is wrong with the cell in this row and column."""
