"""A file of events, folded into one summary for each user."""

import json
import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from rrproto.cells.answer_column import Remarks
from rrproto.cells.sheet import Chunk
from rrproto.cells.text import NO_ANSWER_MARKERS, quote, tidy
from rrproto.errors import InputError
from rrproto.questions.base import Question
from rrproto.questions.events import Fold, Summary
from rrproto.questions.number.encoding import NumberQuestion
from rrproto_cli.files.answers import (
    Block,
    breakdown_questions,
    likely_headings,
    read_ids,
)
from rrproto_cli.files.event_columns import EventColumn
from rrproto_cli.files.formats import open_source
from rrproto_cli.files.source import NO_DELIMITER, DataFile
from rrproto_cli.files.table import Table

_BLOCK_USERS = 10_000
_WHOLE_WITH_POINT = re.compile(r"(\d+)[.,]0")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")

Events = list[tuple[str, Mapping[str, object]]]


class EventFile:
    """Each user's summary, in a temporary database without a name, so that memory stays flat."""

    def __init__(
        self, file: DataFile, questions: Sequence[Question], id_column: str, users: DataFile | None
    ) -> None:
        """Check and fold the whole file. Raises InputError, which names row, column and value."""
        self._questions, self._id_column, self._fold = questions, id_column, Fold(questions)
        asked = {question.name for question in questions}
        alone = [each for each in breakdown_questions(questions) if each.name not in asked]
        self._alone = [*alone, *(replace(question, by=()) for question in questions)]
        self._headings = [*likely_headings(questions), id_column]
        self._store = sqlite3.connect("")
        weakref.finalize(self, self._store.close)
        self._store.execute("CREATE TABLE users (id TEXT PRIMARY KEY, summary TEXT) WITHOUT ROWID")
        self._remarks = Remarks()
        # Questions that count rows, whose cells look like counts themselves.
        self._counted_already: set[str] = set()
        self.clients = self.skipped = 0
        self.notes: list[str] = []
        self._read(file, users)

    def blocks(self) -> Iterator[Block]:
        """Give a row for each user, in the order of their ids, on which no event has a say."""
        stored = self._store.execute("SELECT id, summary FROM users ORDER BY id")
        while users := stored.fetchmany(_BLOCK_USERS):
            rows = [self._fold.answers(json.loads(summary)) for _, summary in users]
            answers = {name: [_hashable(row[name]) for row in rows] for name in rows[0]}
            yield Block(answers, np.ones(len(rows), dtype=np.int64), [each for each, _ in users])

    def _read(self, file: DataFile, users: DataFile | None) -> None:
        known = self._read_users(users) if users else set()
        listed = self.clients
        table = Table(file, self._headings)
        columns = self._columns(table, (each for each in self._alone if each.name in known))
        columns += [EventColumn(table, each) for each in self._alone if each.name not in known]
        events = self._read_table(table, columns)
        self.skipped = table.skipped
        if not self.clients:
            raise InputError(f"{file} has a header, but nobody's events below it")
        self.notes += self._remarks.sentences()
        self.notes.append(f"Folded {events:,} rows into summaries of {self.clients:,} users.")
        if users and self.clients > listed:
            self.notes.append(
                f"Users with events who are not in {users}, and count too: "
                f"{self.clients - listed:,}. Check that both files spell ids alike."
            )
        self._check_summaries(file, all_active=users is not None)

    def _read_users(self, users: DataFile) -> set[str]:
        """Mark each user as active. Return the names that the file has a column for."""
        table = Table(users, self._headings)
        if len(table.header) > 1 or table.has(self._id_column):
            attributes = (each for each in self._alone if each.aggregate in (None, "last"))
            columns = self._columns(table, attributes)
            self._read_table(table, columns)
            return {column.name for column in columns}
        source = open_source(users)
        if source.names is not None:
            table.position(self._id_column)  # raises, since this format names its columns
        ids = filter(None, (tidy("".join(row)) for row in source.rows(NO_DELIMITER)))
        while some := list(islice(ids, _BLOCK_USERS)):
            if not self.clients:
                self.notes.append(
                    f"{users} has no column {quote(self._id_column)}, so each line is an id, "
                    f"from {quote(some[0])}."
                )
            self._add([(_user(each), {}) for each in some])
        return set()

    def _columns(self, table: Table, questions: Iterable[Question]) -> list[EventColumn]:
        """Find the columns of those questions that the table has one for."""
        columns = []
        for question in questions:
            with suppress(InputError):
                columns.append(EventColumn(table, question))
        return columns

    def _read_table(self, table: Table, columns: Sequence[EventColumn]) -> int:
        """Fold its rows, and return how many there were."""
        position, names, rows = table.position(self._id_column), [c.name for c in columns], 0
        for chunk in table.chunks():
            ids = _user_ids(table, chunk, position)
            values = [column.read(chunk, self._remarks) for column in columns]
            for column, cells in zip(columns, values, strict=True):
                if column.counts and any(map(_is_large_count, set(cells))):
                    self._counted_already.add(column.name)
            events = zip(ids, *values, strict=True)
            self._add([(each, dict(zip(names, row, strict=True))) for each, *row in events])
            rows += len(ids)
        self.notes += table.notes()
        return rows

    def _add(self, events: Events) -> None:
        summaries: dict[str, Summary] = {}
        for user, event in events:
            if user not in summaries:
                found = self._store.execute("SELECT summary FROM users WHERE id = ?", (user,))
                row = found.fetchone()
                summaries[user] = json.loads(row[0]) if row else {}
                self.clients += not row
            self._fold.add(summaries[user], event)
        rows = ((user, _encode(summary)) for user, summary in summaries.items())
        self._store.executemany("INSERT OR REPLACE INTO users VALUES (?, ?)", rows)

    def _check_summaries(self, file: DataFile, *, all_active: bool) -> None:
        adding_up = [each.name for each in self._questions if each.aggregate not in (None, "last")]
        strict = [each.name for each in self._alone if each.encode({}, 1).bad.any()]
        numbers = [each for each in self._questions if isinstance(each, NumberQuestion)]
        blanks, clamped, quiet = Counter[str](), Counter[str](), 0
        for block in self.blocks():
            answers = block.answers
            blanks.update({name: list(answers[name]).count(None) for name in set(strict)})
            quiet += sum(
                not any(row) for row in zip(*map(answers.__getitem__, adding_up), strict=True)
            )
            for each in numbers:
                found = np.array(answers[each.name], dtype=np.float64)
                clamped[each.name] += int(((found < each.minimum) | (found > each.maximum)).sum())
                if (found > 1).any():
                    self._counted_already.discard(each.name)
        for name in sorted(self._counted_already):
            raise InputError(
                f"{file} has numbers above 1 for {name!r}, which counts rows, and no user has two. "
                "If the rows are summaries already, give submit --summaries, and run or simulate "
                "no --id-column; if they are events, write 1 or true in that column"
            )
        for name, count in (+blanks).items():
            raise InputError(
                f"{file}: users with no value for {name!r} in any row: {count:,}; fill it in, or "
                "set optional for a question or other for a breakdown"
            )
        for name, count in (+clamped).items():
            self.notes.append(f"Summaries of {name!r} that are clamped to its range: {count:,}.")
        if adding_up and not quiet and not all_active:
            self.notes.append(
                f"Warning: something happened to every user in {file}. If it leaves out the active "
                "users to whom nothing did, the estimates are wrong, and the number of reports "
                "reveals exactly how many had an event. Give each a row, or list them in --users."
            )


def _user_ids(table: Table, chunk: Chunk, position: int) -> list[str]:
    """Refuse an id that would fold the events of several people into one."""
    cells = read_ids(table, chunk, position)
    users = {cell: _user(cell) for cell in dict.fromkeys(cells)}
    for cell in users:
        if cell.lower() in NO_ANSWER_MARKERS:
            problem = "is no id; fill it in, or remove the rows of unknown users"
        elif _ROUNDED.fullmatch(cell):
            problem = "is an id that a spreadsheet has rounded; export the column as text"
        else:
            continue
        raise table.error(chunk.numbers[cells.index(cell)], position, f"{quote(cell)} {problem}")
    return list(map(users.__getitem__, cells))


def _user(cell: str) -> str:
    """A data frame writes 101 as 101.0 in one file, and not in the other."""
    whole = _WHOLE_WITH_POINT.fullmatch(cell)
    return whole[1] if whole else cell


_encode = json.JSONEncoder(default=sorted).encode


def _hashable(answer: object) -> object:
    return frozenset(answer) if isinstance(answer, list | tuple) else answer


def _is_large_count(cell: object) -> bool:
    whole = str(cell).removesuffix(".0")
    return whole.isdecimal() and whole.lstrip("0") not in ("", "1")
