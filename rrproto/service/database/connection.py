"""One service's database: SQLite or PostgreSQL behind the same two kinds of transaction."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from rrproto.errors import InputError, RRProtoError

Row: TypeAlias = sa.Row[*tuple[Any, ...]]

_SQLITE_SETUP = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",  # an acknowledged upload must survive a power cut
    "PRAGMA secure_delete = ON",
)
_POSTGRESQL_SETUP = (
    "SET lock_timeout = '30s'",
    # Frees the locks of a replica that vanished inside a transaction.
    "SET idle_in_transaction_session_timeout = '30s'",
)


class StorageError(RRProtoError):
    """The database cannot be read or written now. Trying again may succeed."""


def resolve_url(database_url: str, folder: Path) -> sa.URL:
    """Check a configured URL, and anchor a relative SQLite path at `folder`."""
    try:
        url = sa.make_url(database_url)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.make_url("unknown://")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(folder / str(url.database)))
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    raise InputError("database_url must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME")


class Database:
    """Connections for many threads.

    Code that decides on what it read must read with `with_for_update()` inside `write()`.
    PostgreSQL then locks those rows; SQLite has locked the whole file already.
    """

    def __init__(self, url: sa.URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(url) if self.is_sqlite else _postgresql_engine(url)
        # SQLite's own waiting polls, which can starve a writer; threads queue here instead.
        self._writer: AbstractContextManager[object] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Each statement sees what was committed before it began."""
        with _storage_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction, on disk when the block ends."""
        with _storage_errors(), self._writer, self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def rows(self, query: sa.Executable) -> list[Row]:
        with self.read() as connection:
            return list(connection.execute(query))

    def row(self, query: sa.Executable) -> Row | None:
        with self.read() as connection:
            return connection.execute(query).first()

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that can take an ON CONFLICT clause."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def delete_in_steps(
        self, key: sa.Column[Any], condition: sa.ColumnElement[bool], step: int
    ) -> None:
        """Delete about `step` rows a transaction, so that other writers get their turns."""
        some = sa.select(key).where(condition).limit(step).correlate(None)
        while self.row(some):
            self.delete_step(sa.delete(key.table).where(condition, key.in_(some)))

    def delete_step(self, statement: sa.Delete) -> None:
        with self.write() as connection:
            connection.execute(statement)
        time.sleep(0.001)  # locks are not fair: let a waiting writer in

    def scrub(self) -> bool:
        """Empty SQLite's write-ahead log, where deleted rows linger. False if it was in use."""
        if not self.is_sqlite:
            return True
        with self._writer, self.read() as connection:
            # Writers wait for the checkpoint, so it must not wait long for a reader.
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
            finally:
                connection.exec_driver_sql("PRAGMA busy_timeout = 30000")

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.TimeoutError:
        raise StorageError("the database is overloaded: no connection is free") from None
    except sa.exc.DBAPIError as error:
        # Other kinds are faults in a statement, and their text can quote a row.
        unusable = type(error) in (sa.exc.OperationalError, sa.exc.DatabaseError)
        if not (unusable or error.connection_invalidated):
            raise
        cause = str(error.orig).partition("\n")[0]
        raise StorageError(f"the database is unavailable: {cause}") from None


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    path = Path(str(url.database))
    try:
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise StorageError(f"cannot create the database {path}: {error.strerror}") from None
    return _engine(url, _SQLITE_SETUP, {"timeout": 30, "isolation_level": None})


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    timeouts = {"connect_timeout": 5, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
    try:
        return _engine(url, _POSTGRESQL_SETUP, timeouts, isolation_level="READ COMMITTED")
    except ImportError:
        raise InputError("PostgreSQL needs its driver: pip install 'rrproto[postgres]'") from None


def _engine(
    url: sa.URL, setup: tuple[str, ...], connect_args: dict[str, Any], **options: Any
) -> sa.Engine:
    engine = sa.create_engine(
        url, connect_args=connect_args, hide_parameters=True, pool_size=10, **options
    )

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: Any, _: object) -> None:
        for statement in setup:
            connection.execute(statement).close()
        connection.commit()

    return engine
