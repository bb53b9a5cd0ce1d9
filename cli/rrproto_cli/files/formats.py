"""JSON Lines, Excel and Parquet, and telling a file's format."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from rrproto.cells.text import quote
from rrproto.errors import InputError
from rrproto.protocol.limits import MAX_VECTOR_DIMENSION
from rrproto_cli.files.source import DataFile, Source
from rrproto_cli.files.text import DelimitedFile, TextFile

_MAX_KEYS = 2 * MAX_VECTOR_DIMENSION
_PARQUET_BATCH_CELLS = 100_000
_JSON_START = re.compile(rb'\W*?\{\s*"[^"\n]*"\s*:')


def open_source(file: DataFile) -> Source:
    """Tell the format by the file's first bytes, so that a wrong name does no harm."""
    with file.open() as opened:
        head = opened.read(1_024)
    if head.startswith(b"PK\x03\x04"):
        return Workbook(file)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{file} is an old or a locked workbook; save it as .xlsx, unlocked")
    if file.sheet is not None:
        raise InputError(f"--sheet is for Excel workbooks, and {file} is none; leave it out")
    if head.startswith(b"PAR1\x15"):
        return ParquetFile(file)
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    if suffixes & {".jsonl", ".ndjson"} or _JSON_START.match(head):
        return JsonLines(file)
    return DelimitedFile(file)


class JsonLines(TextFile):
    """An object on each line. A key that an object lacks is a blank cell."""

    names: list[str]

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        keys: dict[str, None] = {}
        for record in self._records():
            keys.update(dict.fromkeys(record or ()))
            if len(keys) > _MAX_KEYS:
                raise InputError(f"{file} has over {_MAX_KEYS:,} keys; give all objects the same")
        self.names = list(keys)

    def _rows(self, delimiter: str) -> Iterator[list[str]]:
        for record in self._records():
            yield [] if record is None else [record.get(name, "") for name in self.names]

    def _records(self) -> Iterator[dict[str, str] | None]:
        for number, line in enumerate(self.lines(), start=1):
            self._check_size(number, len(line))
            try:
                yield dict(_flatten(json.loads(line))) if line.strip(" \t\r\n\x1a") else None
            except (ValueError, RecursionError) as error:
                cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
                raise InputError(
                    f"{self.file}, row {number} is not a JSON object "
                    f"({getattr(cause, 'msg', cause)}); write one whole object on each line"
                ) from None


class Workbook(Source):
    """One sheet of an .xlsx file, with the values that its formulas had when it was saved."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        with self._open() as book:
            shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            self._sheet = file.sheet or shown[0]
            listed = ", ".join(map(quote, shown))
            if self._sheet not in book.sheetnames:
                raise InputError(f"{file} has no sheet {quote(self._sheet)}; it has {listed}")
        if file.sheet is None and len(shown) > 1:
            self.notes.append(f"Of the sheets {listed}, the first was read; --sheet picks another.")

    def _rows(self, delimiter: str) -> Iterator[list[str]]:
        with self._open() as book:
            sheet = book[self._sheet]
            sheet.reset_dimensions()  # some programs state too few rows
            for row in sheet.iter_rows(values_only=True):
                yield [] if row.count(None) == len(row) else list(map(_text, row))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        problem = "is not a text file or a sound .xlsx workbook; if it is a zip archive, unpack it"
        with self.file.open() as opened, _library(self.file, "openpyxl", problem):
            from openpyxl import load_workbook

            # It warns of styles and extensions that it drops, none of which holds an answer.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield load_workbook(opened, read_only=True, data_only=True)


class ParquetFile(Source):
    """A Parquet file, read a batch of rows at a time."""

    names: list[str]

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        with self._open() as parquet:
            self.names = _flat_table(parquet.schema_arrow.empty_table()).column_names

    def _rows(self, delimiter: str) -> Iterator[list[str]]:
        with self._open() as parquet:
            from pyarrow import Table, types

            for batch in parquet.iter_batches(_PARQUET_BATCH_CELLS // len(self.names) + 1):
                columns = [
                    # As a Python float, a 32-bit 0.7 would be 0.699999988, and in another bin.
                    each.cast("string")
                    if types.is_float32(each.type) or types.is_temporal(each.type)
                    else each
                    for each in _flat_table(Table.from_batches([batch])).columns
                ]
                cells = (map(_text, each.to_pylist()) for each in columns)
                yield from map(list, zip(*cells, strict=True))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        problem = "is a damaged Parquet file; write it again"
        with self.file.open() as opened, _library(self.file, "pyarrow", problem):
            from pyarrow import parquet

            yield parquet.ParquetFile(opened)


@contextmanager
def _library(file: DataFile, name: str, problem: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f"reading {file} needs {name}; run: pip install 'rrproto[files]'"
        ) from None
    except InputError:
        raise
    except Exception:  # a damaged file raises whatever the parser at that depth does
        raise InputError(f"{file} {problem}") from None


def _flat_table(table: Any) -> Any:
    while (flat := table.flatten()).column_names != table.column_names:
        table = flat
    return table


def _flatten(record: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Name the key b inside the object a as a.b."""
    if not isinstance(record, Mapping):
        raise ValueError("it does not begin with {")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield _text(prefix + key), _text(value)


def _text(value: object) -> str:
    """Write a value as a cell of a clean CSV file would have it."""
    match value:
        case None:
            return ""
        case str():  # JSON can spell half a surrogate pair, which cannot be encoded
            return value if value.isascii() else value.encode(errors="replace").decode()
        case bytes():
            return value.decode(errors="backslashreplace")
        case bool():
            return str(value).lower()
        case float() if value != value:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case Decimal():
            return f"{value.normalize():f}"
        case list():
            return _text(json.dumps(value, ensure_ascii=False, default=str))
    return str(value)
