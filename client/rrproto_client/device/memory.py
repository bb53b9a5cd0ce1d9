"""What a device must remember: its one report for each round, and what they have cost."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rrproto.errors import RRProtoError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Task
from rrproto_client.device.cap import Cap, Charge
from rrproto_client.errors import RefusedError
from rrproto_client.rounds import place_of

if TYPE_CHECKING:  # a backend needs no sqlite3
    from sqlite3 import Connection

State: TypeAlias = "Connection"

# `reports` is all that the first release kept, and it can still use the file.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS reports (
        task_id BLOB NOT NULL,
        round INTEGER NOT NULL,
        local_epsilon REAL NOT NULL,
        relayed BLOB,
        PRIMARY KEY (task_id, round)
    );
    CREATE TABLE IF NOT EXISTS draws (
        series BLOB NOT NULL,
        start_ms INTEGER NOT NULL,
        round INTEGER NOT NULL,
        task_id BLOB NOT NULL,
        at_ms INTEGER NOT NULL,
        PRIMARY KEY (series, start_ms, round),
        UNIQUE (task_id, round)
    );
    CREATE TABLE IF NOT EXISTS secret (only INTEGER PRIMARY KEY, secret BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS tasks (name TEXT NOT NULL, id BLOB NOT NULL, signed BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS events (
        name TEXT NOT NULL,
        at_ms INTEGER NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS events_by_time ON events (name, at_ms);
    CREATE TABLE IF NOT EXISTS pending (name TEXT NOT NULL, payload BLOB NOT NULL)
"""
# Older rounds keep their row, so that none is drawn again, but not their bytes.
_ROUNDS_KEPT = 4
_SECRET_BYTES = 32


class DeviceMemory:
    """In a file, or else for the life of this object. If it fails, nothing is reported."""

    def __init__(self, path: Path | None) -> None:
        self.is_kept = path is not None
        self._path = path
        self._lock = threading.Lock()
        self._in_memory = _connect(":memory:") if path is None else None

    def __del__(self) -> None:
        if self._in_memory:
            self._in_memory.close()

    @contextmanager
    def transaction(self) -> Iterator[State]:
        """All that the block does is on disk before anyone sees its result, or else none of it."""
        import sqlite3

        # Rule 25: a device keeps its state or refuses to work.
        try:
            with self._lock, self._connection() as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
                yield connection
        except sqlite3.Error as error:
            raise RRProtoError(
                f"cannot use the device's state {self._path}: {error}. Without it the device "
                "cannot tell what it has already revealed, so it reports nothing"
            ) from None

    @contextmanager
    def _connection(self) -> Iterator[State]:
        if self._in_memory:
            yield self._in_memory
        else:  # opened for each use, because a connection must not cross a fork
            with closing(_connect(str(self._path))) as connection:
                yield connection


def recall(state: State, task_id: TaskId, number: int) -> bytes | None:
    row = state.execute(
        "SELECT relayed FROM reports WHERE task_id = ? AND round = ?", (task_id, number)
    ).fetchone()
    if row and row[0] is None:
        raise RefusedError(f"the device has reported for round {number}, which is long over")
    return bytes(row[0]) if row else None


def has_drawn(state: State, task: Task, number: int) -> bool:
    """Whether the round has had its report, under any revision."""
    query = "SELECT 1 FROM draws WHERE series = ? AND start_ms = ? AND round = ?"
    return state.execute(query, place_of(task, number)).fetchone() is not None


def recall_or_draw(
    state: State,
    task: Task,
    number: int,
    cap: Cap,
    now_ms: int,
    draw: Callable[[], bytes],
) -> bytes:
    """Return the round's report, and pay for it if it is new."""
    # Rules 5, 19 and 25: a round gets one draw, and whoever asks again gets the same bytes.
    if relayed := recall(state, task.id, number):
        return relayed
    if has_drawn(state, task, number):
        raise RefusedError("the device has reported for this period, under another revision")
    paid = charges(state, now_ms)
    cost = cap.check(task, paid, now_ms)
    relayed = draw()
    # A clock that was set back must not make a charge look older than it is.
    at_ms = max([now_ms, *(charge.at_ms for charge in paid)])
    state.execute("INSERT INTO reports VALUES (?, ?, ?, ?)", (task.id, number, cost, relayed))
    state.execute(
        "INSERT INTO draws VALUES (?, ?, ?, ?, ?)", (*place_of(task, number), task.id, at_ms)
    )
    state.execute(
        "UPDATE reports SET relayed = NULL "
        "WHERE task_id = ? AND round <= ? AND relayed IS NOT NULL",
        (task.id, number - _ROUNDS_KEPT),
    )
    return relayed


def charges(state: State, now_ms: int) -> list[Charge]:
    """Those of the first release have no date, and get that of the day on which they are found."""
    state.execute(
        "INSERT OR IGNORE INTO draws SELECT task_id, 0, round, task_id, ? FROM reports", (now_ms,)
    )
    rows = state.execute(
        "SELECT at_ms, local_epsilon, series, round FROM reports JOIN draws USING (task_id, round)"
    )
    return [Charge(*row) for row in rows]


def permanent_secret(state: State) -> bytes:
    state.execute("INSERT OR IGNORE INTO secret VALUES (0, ?)", (os.urandom(_SECRET_BYTES),))
    return bytes(state.execute("SELECT secret FROM secret").fetchone()[0])


def known_tasks(state: State, name: str) -> dict[bytes, bytes]:
    """The signed tasks of a name's last invitation by id, the newest last."""
    query = "SELECT id, signed FROM tasks WHERE name = ? ORDER BY rowid"
    return dict(state.execute(query, (name,)))


def keep_tasks(state: State, name: str, tasks: Mapping[bytes, bytes]) -> None:
    if list(known_tasks(state, name).items()) != list(tasks.items()):
        state.execute("DELETE FROM tasks WHERE name = ?", (name,))
        state.executemany(
            "INSERT INTO tasks VALUES (?, ?, ?)", [(name, *each) for each in tasks.items()]
        )


def _connect(database: str) -> State:
    import sqlite3

    connection = sqlite3.connect(
        database, timeout=30, isolation_level=None, check_same_thread=False
    )
    # With less, a power cut just after a commit could undo it.
    connection.execute("PRAGMA synchronous = EXTRA")
    connection.execute("PRAGMA secure_delete = ON")
    return connection
