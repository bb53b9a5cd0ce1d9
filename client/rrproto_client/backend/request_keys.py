"""The idempotency keys of a relay's reports, each with the round that it was first used in."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rrproto.clock import Clock
from rrproto.protocol.durations import DAY_MS
from rrproto_client.backend.recording.log import make_folder
from rrproto_client.errors import UnavailableError

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS keys (
        key TEXT PRIMARY KEY,
        at_ms INTEGER NOT NULL,
        task_id BLOB NOT NULL,
        round INTEGER NOT NULL,
        done INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS keys_by_time ON keys (at_ms);
"""


class FirstTry(NamedTuple):
    """Unless it is `done`, any of its reports may or may not have counted in that round."""

    task_id: bytes
    round: int
    done: bool


class RequestKeys:
    """Keeps each key for a day. Making one opens nothing. It raises only UnavailableError."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        self._clock = clock
        self._path = folder / "requests.db"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def first_try(self, key: str) -> FirstTry | None:
        query = "SELECT task_id, round, done FROM keys WHERE key = ? AND at_ms >= ?"
        with self._transaction() as connection:
            row = connection.execute(query, (key, self._clock() - DAY_MS)).fetchone()
        return FirstTry(*row) if row else None

    def begin(self, key: str, task_id: bytes, number: int) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM keys WHERE at_ms < ?", (self._clock() - DAY_MS,))
            row = (key, self._clock(), task_id, number)
            connection.execute("INSERT INTO keys VALUES (?, ?, ?, ?, 0)", row)

    def finish(self, key: str) -> None:
        with self._transaction() as connection:
            connection.execute("UPDATE keys SET done = 1 WHERE key = ?", (key,))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._connection is None:
                    make_folder(self._path.parent)
                    opened = sqlite3.connect(self._path, check_same_thread=False)
                    opened.executescript(_SCHEMA)
                    self._connection = opened
                with self._connection:
                    yield self._connection
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"cannot keep keys in {self._path}: {error}") from None
