"""Transactions on a client's store. They run one at a time, on every kind of store."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from rrproto.errors import InputError
from rrproto.protocol.limits import MIB
from rrproto_client.backend.store.schema import TABLES, VERSION
from rrproto_client.config import MEMORY, ClientConfig
from rrproto_client.errors import StoreError

UPGRADE = "run `rrproto db upgrade --config client/config.toml`, or `upgrade_store(config)`"

_WAIT_SECONDS = 15
_MOST_PARAMETERS = 990  # that every SQLite takes
_PAGE_BYTES = 4_096
# Deleted rows are overwritten, and the journal is emptied with each commit.
_SQLITE_BEGIN = """
    PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA cache_size = -16384; BEGIN EXCLUSIVE
"""
# The server ends the transaction of a frozen process before the others give up waiting.
_POSTGRES_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = rrproto_client;
    SET LOCAL idle_in_transaction_session_timeout = '8s'; SET LOCAL tcp_user_timeout = '8s';
    SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; SET LOCAL synchronous_commit = on;
    SELECT pg_advisory_xact_lock({int.from_bytes(b"rrclient")})
"""

# A child that inherits an open SQLite file believes that it has its parent's locks. So a file is
# open only during a transaction, and a fork waits for that.
_sqlite_in_use = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_sqlite_in_use.acquire,
        after_in_parent=_sqlite_in_use.release,
        after_in_child=_sqlite_in_use._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Transaction:
    """Statements are written for SQLite, in what PostgreSQL shares of its dialect."""

    def __init__(self, connection: Any) -> None:
        self.store_id = b""
        self.after_commit: list[Callable[[], object]] = []
        self._connection = connection
        self._is_sqlite = isinstance(connection, sqlite3.Connection)

    def run(self, statement: str, *parameters: object) -> list[Any]:
        if not self._is_sqlite:
            statement = statement.replace("?", "%s").replace(" BLOB", " BYTEA")
            statement = statement.replace(" WITHOUT ROWID", "")
        cursor = self._connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []

    def run_in(self, statement: str, values: Sequence[object], *parameters: object) -> list[Any]:
        """Run a statement whose last parameters are `IN ({})`, for any number of values."""
        found = []
        for start in range(0, len(values), _MOST_PARAMETERS):
            some = values[start : start + _MOST_PARAMETERS]
            found += self.run(statement.format(",".join("?" * len(some))), *parameters, *some)
        return found

    def insert(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement with `VALUES {}`, for any number of rows."""
        width = len(rows[0]) if rows else 1
        step, marks = _MOST_PARAMETERS // width, f"({','.join('?' * width)})"
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            self.run(statement.format(",".join([marks] * len(some))), *chain.from_iterable(some))

    def next_id(self) -> int:
        """A number that this store never gives again."""
        self.run("UPDATE store SET last_id = last_id + 1")
        return int(self.run("SELECT last_id FROM store")[0][0])

    def is_empty(self) -> bool:
        tables = "pg_tables WHERE schemaname = 'rrproto_client'"
        return not self.run(f"SELECT 1 FROM {'sqlite_master' if self._is_sqlite else tables}")

    def create_tables(self, source: str) -> None:
        if not self._is_sqlite:
            self.run("CREATE SCHEMA IF NOT EXISTS rrproto_client")
        for statement in TABLES:
            self.run(statement)
        self.run("INSERT INTO store VALUES (?, ?, ?, 0)", os.urandom(16), source, VERSION)


class Store:
    """Making one opens nothing. It serves one process, from any thread."""

    def __init__(self, config: ClientConfig) -> None:
        self._place = place = config.store_place
        self._config = config
        self._lock = threading.Lock()
        self._connection: Any = None
        self.is_memory = place == MEMORY
        self.path = place if isinstance(place, Path) else None
        # Rule 12: a URL may hold a password.
        self.name = f"the store {self.path or ('in memory' if self.is_memory else 'on PostgreSQL')}"

    @contextmanager
    def transaction(self, *, creating: bool = False) -> Iterator[Transaction]:
        """Commit durably unless the block raises. Keep it short, and call nobody from it.

        Raises StoreError, after which the commit may still have happened.
        """
        with self._sqlite() if self.path or self.is_memory else self._postgres() as connection:
            transaction = Transaction(connection)
            if transaction.is_empty():
                if not (creating or self.is_memory):
                    raise self._missing()
                transaction.create_tables(self._config.source)
            transaction.store_id = self._check(*transaction.run("SELECT * FROM store")[0][:3])
            yield transaction
            connection.execute("COMMIT")
        for callback in transaction.after_commit:
            callback()

    def close(self) -> None:
        """Give up the connection to a server. A later transaction makes another."""
        if not self.is_memory and self._lock.acquire(blocking=False):
            if self._connection:
                self._connection.close()
            self._lock.release()

    def _check(self, store_id: bytes, source: str, version: int) -> bytes:
        if version != VERSION:
            raise StoreError(f"{self.name} is of a newer rrproto; upgrade this client")
        if source != self._config.source:
            raise StoreError(
                f"{self.name} belongs to the source {source!r}; set `store` to one of this "
                f"source's own, and {UPGRADE}"
            )
        return store_id

    def _missing(self) -> StoreError:
        return StoreError(
            f"{self.name} does not exist. If this source has a store, set `store` to it: several "
            f"hosts share one on PostgreSQL. To create it, {UPGRADE}"
        )

    @contextmanager
    def _sqlite(self) -> Iterator[sqlite3.Connection]:
        give_up = monotonic() + _WAIT_SECONDS
        try:
            while True:
                with _sqlite_in_use, self._open_sqlite() as connection:
                    try:
                        connection.executescript(_SQLITE_BEGIN)
                    except sqlite3.OperationalError as error:
                        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > give_up:
                            raise
                    else:
                        yield connection
                        return
                sleep(0.002)
        except sqlite3.Error as error:
            if self.path and not os.path.exists(self.path):
                raise self._missing() from None
            raise StoreError(f"cannot use {self.name}: {error}") from None

    def _open_sqlite(self) -> Any:
        """Return a context that rolls back whatever is not committed."""
        if self.path:
            return closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", 0, uri=True))
        if self._connection is None:
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
            pages = int(self._config.max_remembered_mib * MIB) // _PAGE_BYTES
            self._connection.execute(f"PRAGMA max_page_count = {max(pages, 256)}")
        return self._connection

    @contextmanager
    def _postgres(self) -> Iterator[Any]:
        try:
            import psycopg
        except ImportError:
            raise InputError("a store on PostgreSQL needs `pip install psycopg[binary]`") from None
        if not self._lock.acquire(timeout=_WAIT_SECONDS):
            raise StoreError(f"{self.name} does not answer")
        try:
            if self._connection:
                with suppress(psycopg.Error):  # a server may have dropped it while it was idle
                    self._connection.execute("")
            if not self._connection or self._connection.closed:
                self._connection = psycopg.connect(
                    str(self._place).replace("+psycopg://", "://", 1),
                    autocommit=True,
                    cursor_factory=psycopg.ClientCursor,
                    prepare_threshold=None,
                    connect_timeout=5,
                    keepalives_idle=10,
                    tcp_user_timeout=_WAIT_SECONDS * 1000,
                )
            try:
                self._connection.execute(_POSTGRES_BEGIN)
                yield self._connection
            except BaseException:
                self._connection.close()
                raise
        except psycopg.Error as error:
            # Rule 12: the server's words may quote a row, and the driver's the URL.
            cause = type(error).__name__ if error.sqlstate else "check the server, and `store`"
            raise StoreError(f"cannot use {self.name}: {cause}") from None
        finally:
            self._lock.release()
