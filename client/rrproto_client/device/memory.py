"""What a device must remember: its one report for each round, and what they have cost."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rrproto.errors import BudgetError, RRProtoError
from rrproto.protocol.identifiers import TaskId
from rrproto.rounding import round_up
from rrproto_client.errors import RefusedError

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS reports (
        task_id BLOB NOT NULL,
        round INTEGER NOT NULL,
        local_epsilon REAL NOT NULL,
        relayed BLOB,
        PRIMARY KEY (task_id, round)
    )
"""
# Older rounds keep their row, so that none is drawn again, but not their bytes.
_ROUNDS_KEPT = 4


class DeviceMemory:
    """In a file, or else for the life of this object. If it fails, nothing is reported."""

    def __init__(self, path: Path | None, max_total_epsilon: float) -> None:
        self._path = path
        self._max_total_epsilon = max_total_epsilon
        self._lock = threading.Lock()
        self._in_memory = _connect(":memory:") if path is None else None

    def spent(self) -> float:
        with self._transaction() as connection:
            return _spent(connection)

    def recall(self, task_id: TaskId, round_number: int) -> bytes | None:
        with self._transaction() as connection:
            return _recall(connection, task_id, round_number)

    def recall_or_draw(
        self, task_id: TaskId, round_number: int, local_epsilon: float, draw: Callable[[], bytes]
    ) -> bytes:
        """Return the round's report. A new one is on disk, and paid for, before anyone sees it."""
        # Rule 5: a round gets one draw, and whoever asks again gets the same bytes.
        with self._transaction() as connection:
            if relayed := _recall(connection, task_id, round_number):
                return relayed
            spent = _spent(connection)
            if not spent + local_epsilon <= self._max_total_epsilon:
                raise BudgetError(
                    f"this report costs a local epsilon of {round_up(local_epsilon)}, and the "
                    f"device has spent {round_up(spent)} of its max_total_epsilon of "
                    f"{self._max_total_epsilon:g}"
                )
            relayed = draw()
            connection.execute(
                "INSERT INTO reports VALUES (?, ?, ?, ?)",
                (task_id, round_number, local_epsilon, relayed),
            )
            connection.execute(
                "UPDATE reports SET relayed = NULL "
                "WHERE task_id = ? AND round <= ? AND relayed IS NOT NULL",
                (task_id, round_number - _ROUNDS_KEPT),
            )
            return relayed

    def __del__(self) -> None:
        if self._in_memory:
            self._in_memory.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection() as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute(_SCHEMA)
                yield connection
        except sqlite3.Error as error:
            raise RRProtoError(
                f"cannot use the device's state {self._path}: {error}. Without it the device "
                "cannot tell what it has already revealed, so it reports nothing"
            ) from None

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._in_memory:
            yield self._in_memory
        else:  # opened for each use, because a connection must not cross a fork
            with closing(_connect(str(self._path))) as connection:
                yield connection


def _connect(database: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        database, timeout=30, isolation_level=None, check_same_thread=False
    )
    # With less, a power cut just after a commit could undo it.
    connection.execute("PRAGMA synchronous = EXTRA")
    return connection


def _spent(connection: sqlite3.Connection) -> float:
    return float(connection.execute("SELECT total(local_epsilon) FROM reports").fetchone()[0])


def _recall(connection: sqlite3.Connection, task_id: TaskId, round_number: int) -> bytes | None:
    row = connection.execute(
        "SELECT relayed FROM reports WHERE task_id = ? AND round = ?", (task_id, round_number)
    ).fetchone()
    if row and row[0] is None:
        raise RefusedError(f"the device has reported for round {round_number}, which is long over")
    return bytes(row[0]) if row else None
