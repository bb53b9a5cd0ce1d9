"""One task's summaries, and the uploads made of them, in SQLite. Hold the folder's lock.

A period's users are spread over buckets by a salted hash. New events are added to a bucket as a
part of their own, and the buckets take turns to be folded. So a write costs in proportion to the
new events, however many users there are, and memory holds one bucket at a time.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple, Self

from rrproto.questions.events import Fold, Summary
from rrproto.v1 import shuffler_pb2
from rrproto_client.answers import Row
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.recording.log import StoreError
from rrproto_client.events import to_json
from rrproto_client.rounds import Place
from rrproto_client.sealed import SealedUpload

_SCHEMA = """
    PRAGMA synchronous = EXTRA;
    PRAGMA secure_delete = ON;
    BEGIN;
    CREATE TABLE IF NOT EXISTS offsets (log TEXT PRIMARY KEY, offset INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, at_ms INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS keys_by_time ON keys (at_ms);
    CREATE TABLE IF NOT EXISTS periods (
        id INTEGER PRIMARY KEY,
        task_id BLOB NOT NULL,
        number INTEGER NOT NULL,
        end_ms INTEGER NOT NULL,
        salt BLOB NOT NULL,
        series BLOB NOT NULL,
        start_ms INTEGER NOT NULL,
        turn INTEGER NOT NULL DEFAULT 0,
        credit INTEGER NOT NULL DEFAULT 0,
        UNIQUE (series, start_ms, number)
    );
    CREATE TABLE IF NOT EXISTS parts (
        id INTEGER PRIMARY KEY,
        period INTEGER NOT NULL,
        bucket INTEGER NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS parts_by_bucket ON parts (period, bucket);
    CREATE TABLE IF NOT EXISTS sealed (only INTEGER PRIMARY KEY, until_ms INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS uploads (made_ms INTEGER NOT NULL, request BLOB NOT NULL);
"""
_BUCKETS = 256
_LEAST_FOLDING_BYTES = 4_096  # what it costs to write a bucket, however small


class Held(NamedTuple):
    """A period that has summaries."""

    id: int
    task_id: bytes
    number: int
    end_ms: int
    salt: bytes

    def rank(self, user_id: str) -> bytes:
        """A place in a random order, of which the first byte is the bucket."""
        return blake2b(user_id.encode(), key=self.salt, digest_size=8).digest()


class Draft(NamedTuple):
    """Summaries on their way to being sealed, and those that stay in the last of their buckets."""

    period: Held
    taken: list[tuple[str, Summary]]
    last_bucket: int
    left: dict[str, Summary]


class Summaries:
    """One transaction. A part is a list of users and events in turn, or an object of summaries.

    Rows go in and out as JSON, since each step of a cursor would wait its turn at the GIL.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator[Self]:
        path = folder / "summaries.db"
        # A forked child would inherit SQLite's belief in its locks, and the folder's is enough.
        address = f"{path.absolute().as_uri()}?nolock=1"
        try:
            with (
                between_forks(),
                closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection,
                connection,
            ):
                connection.executescript(_SCHEMA)
                yield cls(connection)
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise StoreError(
                f"cannot use {path}: {error}. If it is damaged, delete its whole folder, which "
                "loses the summaries that were not sent"
            ) from None

    def offsets(self) -> dict[str, int]:
        return dict(self._run("SELECT log, offset FROM offsets"))

    def set_offsets(self, offsets: Mapping[str, int]) -> None:
        self._run("DELETE FROM offsets")
        self._run("INSERT INTO offsets SELECT key, value FROM json_each(?)", (to_json(offsets),))

    def claim_keys(self, times: Mapping[str, int], forget_before_ms: int) -> set[str]:
        """Store idempotency keys with their times, and return those that are new."""
        self._run("DELETE FROM keys WHERE at_ms < ?", (forget_before_ms,))
        given = (to_json(times),)
        query = (
            "SELECT json_group_array(key) FROM json_each(?) WHERE key NOT IN (SELECT key FROM keys)"
        )
        new = set(json.loads(self._run(query, given).fetchone()[0]))
        self._run("INSERT OR IGNORE INTO keys SELECT key, value FROM json_each(?)", given)
        return new

    def sealed_until_ms(self) -> int:
        """The end of the latest period of which anything was sealed."""
        return int(self._run("SELECT total(until_ms) FROM sealed").fetchone()[0])

    def periods(self) -> list[Held]:
        query = "SELECT id, task_id, number, end_ms, salt FROM periods ORDER BY end_ms"
        return [Held(*row) for row in self._run(query)]

    def period(self, task_id: bytes, place: Place, end_ms: int) -> Held | None:
        """Find or begin a period, unless it was begun under another revision."""
        self._run(
            "INSERT OR IGNORE INTO periods (task_id, end_ms, salt, series, start_ms, number) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (task_id, end_ms, os.urandom(16), *place),
        )
        own = (task_id, place.number)
        return next((each for each in self.periods() if (each.task_id, each.number) == own), None)

    def add(self, period: Held, fold: Fold, events: Iterable[tuple[str, Row]]) -> None:
        """Add events that are in order of time, and fold about as many bytes as they take."""
        by_bucket: defaultdict[int, list[object]] = defaultdict(list)
        for event in events:
            by_bucket[period.rank(event[0])[0]] += event
        parts = to_json({bucket: to_json(part) for bucket, part in by_bucket.items()})
        self._run(
            "INSERT INTO parts (period, bucket, body) SELECT ?, key, value FROM json_each(?)",
            (period.id, parts),
        )
        query = "SELECT turn, credit + ? FROM periods WHERE id = ?"
        turn, credit = self._run(query, (len(parts), period.id)).fetchone()
        for _ in range(_BUCKETS):
            if credit > 0:
                size = self._replace(period, turn, self._folded(period, turn, fold))
                turn, credit = (turn + 1) % _BUCKETS, credit - max(size, _LEAST_FOLDING_BYTES)
        state = (turn, min(credit, 0), period.id)
        self._run("UPDATE periods SET turn = ?, credit = ? WHERE id = ?", state)

    def draft(self, period: Held, fold: Fold, most: int) -> Draft:
        """Read a period's next summaries, in an order that owes nothing to their events."""
        summaries: list[tuple[str, Summary]] = []
        bucket = -1
        query = "SELECT min(bucket) FROM parts WHERE period = ? AND bucket > ?"
        while len(summaries) < most:
            if (following := self._run(query, (period.id, bucket)).fetchone()[0]) is None:
                break
            bucket = following
            folded = self._folded(period, bucket, fold)
            summaries += [(user, folded[user]) for user in sorted(folded, key=period.rank)]
        return Draft(period, summaries[:most], bucket, dict(summaries[most:]))

    def exchange(self, draft: Draft, uploads: Sequence[SealedUpload], now_ms: int) -> None:
        """Put sealed uploads in the place of the summaries that they were made of."""
        # Rule 23: sealing a summary and deleting it are one step, and its period takes no more.
        period = draft.period
        self._run(
            "DELETE FROM parts WHERE period = ? AND bucket < ?", (period.id, draft.last_bucket)
        )
        self._replace(period, draft.last_bucket, draft.left)
        if not self._run("SELECT 1 FROM parts WHERE period = ?", (period.id,)).fetchone():
            self.drop(period)
        until_ms = max(self.sealed_until_ms(), period.end_ms)
        self._run("INSERT OR REPLACE INTO sealed VALUES (0, ?)", (until_ms,))
        for upload in uploads:
            self._run(
                "INSERT INTO uploads VALUES (?, ?)", (now_ms, upload.request.SerializeToString())
            )

    def drop(self, period: Held) -> int:
        """Delete a period, and return how many users it had."""
        users = sum(len(self._folded(period, bucket, Fold(()))) for bucket in range(_BUCKETS))
        self._run("DELETE FROM parts WHERE period = ?", (period.id,))
        self._run("DELETE FROM periods WHERE id = ?", (period.id,))
        return users

    def first_upload(self) -> tuple[int, SealedUpload] | None:
        """Return when it was made too."""
        row = self._run("SELECT made_ms, request FROM uploads ORDER BY rowid LIMIT 1").fetchone()
        return (
            (row[0], SealedUpload(shuffler_pb2.UploadRequest.FromString(row[1]))) if row else None
        )

    def remove_first_upload(self) -> None:
        self._run("DELETE FROM uploads WHERE rowid = (SELECT min(rowid) FROM uploads)")

    def _folded(self, period: Held, bucket: int, fold: Fold) -> dict[str, Summary]:
        query = (
            "SELECT group_concat('[' || id || ',' || body || ']') FROM parts "
            "WHERE period = ? AND bucket = ?"
        )
        text = self._run(query, (period.id, bucket)).fetchone()[0]
        summaries: defaultdict[str, Summary] = defaultdict(dict)
        for _, part in sorted(json.loads(f"[{text or ''}]")):
            if isinstance(part, dict):
                summaries.update(part)
            else:
                for user_id, event in zip(part[::2], part[1::2], strict=True):
                    fold.add(summaries[user_id], event)
        return summaries

    def _replace(self, period: Held, bucket: int, summaries: Mapping[str, Summary]) -> int:
        """Make summaries a bucket's only part, and return its size."""
        self._run("DELETE FROM parts WHERE period = ? AND bucket = ?", (period.id, bucket))
        body = to_json(summaries)
        if summaries:
            row = (period.id, bucket, body)
            self._run("INSERT INTO parts (period, bucket, body) VALUES (?, ?, ?)", row)
        return len(body)
