"""One service's database: SQLite or PostgreSQL behind the same two kinds of transaction."""

import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from rrproto.errors import InputError, RRProtoError
from rrproto.limits import MAX_MESSAGE_BYTES
from rrproto.service.database.schema import leases
from rrproto.writer_lock import WriterLock

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

_LOWEST_SQLITE = (3, 35)  # for RETURNING
_SQLITE_SETUP = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",  # Rule 9: an acknowledged upload must survive a power cut
    "PRAGMA secure_delete = ON",
)
# Each transaction sets these for itself, since behind PgBouncer the next may get another session.
# The second timeout frees the locks of a replica that vanished inside a transaction.
# Rules 9 and 10: a commit is flushed before it returns, as under every setting but `off`.
_POSTGRESQL_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '30s';
    SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off'
"""
_POSTGRESQL_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl", "passfile")
_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^@]*@)?)([^@/?]*,[^@/?]*)([/?][^@]*)?")

# By SQLite's name for an error, or PostgreSQL's SQLSTATE.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100")
_REMEDIES = {
    **dict.fromkeys(_NO_ROOM, "; make room on its disk"),
    "25006": "; name the primary server in database_url",
    "42501": (
        "; run `rrproto db upgrade` as the role that owns the tables, and grant this role the "
        "rights that docs/guides/operate.md lists"
    ),
    "42P01": "; run `rrproto db upgrade`",
}
_FULL_FOR_SECONDS = 10


class StorageError(RRProtoError):
    """The database cannot be read or written now. Trying again may succeed."""


def resolve_url(database_url: str, folder: Path) -> sa.URL:
    """Check a configured URL, and anchor the relative paths in it at `folder`."""
    try:
        url = _parse_url(database_url.strip())  # one that was read from a file ends in a newline
    except (sa.exc.ArgumentError, ValueError):
        url = sa.make_url("unknown://")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(folder / str(url.database)))
    if url.get_backend_name() in ("postgresql", "postgres"):
        paths = {key: folder / str(url.query[key]) for key in _POSTGRESQL_FILES if key in url.query}
        found = {key: str(path) for key, path in paths.items() if path.is_file()}
        return url.set(drivername="postgresql+psycopg").update_query_dict(found)
    raise InputError("database_url must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME")


def _parse_url(text: str) -> sa.URL:
    """SQLAlchemy takes libpq's HOST:PORT,HOST:PORT only as parameters."""
    if not (several := _SEVERAL_HOSTS.fullmatch(text)):
        return sa.make_url(text)
    start, hosts, end = several.groups("")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    url = sa.make_url(start + end)
    parameters = {
        "host": ",".join(address.hostname or "" for address in addresses),
        "port": ",".join(str(address.port or url.query.get("port", "")) for address in addresses),
    }
    return url.set(query={"target_session_attrs": "read-write", **url.query, **parameters})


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
        self._writer = threading.Lock()
        self._among_processes = WriterLock(Path(str(url.database)), wait_seconds=30)
        self._probe: Future[None] | None = None
        self._full_until = 0.0

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Each statement sees what was committed before it began."""
        with self._storage_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction, on disk when the block ends."""
        with self._storage_errors(), self._only_writer(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _POSTGRESQL_BEGIN)
            yield connection

    def rows(self, query: sa.Executable) -> list[Any]:
        """Rows are for use beside their query. What is passed on is a record: see records.py."""
        with self.read() as connection:
            return list(connection.execute(query))

    def row(self, query: sa.Executable) -> Any | None:
        with self.read() as connection:
            return connection.execute(query).first()

    def scalar(self, query: sa.Executable) -> Any:
        with self.read() as connection:
            return connection.scalar(query)

    def insert(self, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
        """An insert that can take an ON CONFLICT clause."""
        if self.is_sqlite:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql  # slow to import

        return postgresql.insert(table)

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
        with self._storage_errors(), self._only_writer(), self.read() as connection:
            # This kind of checkpoint waits for nobody, and shows if a reader is in the way.
            busy, pages, copied = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
            if busy or copied < pages:
                return False
            # Writers wait for the checkpoint, so it must not wait long for a reader.
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
            finally:
                connection.exec_driver_sql("PRAGMA busy_timeout = 30000")

    def check(self, seconds: float = 3) -> None:
        """Commit a write that leaves nothing, or raise StorageError within `seconds`."""
        # A call that hangs cannot be interrupted, so it has a thread, which later checks share.
        if self._probe is None or self._probe.done():
            self._probe = Future()
            threading.Thread(target=self._try_writing, args=(self._probe,), daemon=True).start()
        try:
            self._probe.result(seconds)
        except TimeoutError:
            raise StorageError(
                f"the database took no write within {seconds:g} s: it hangs, or is locked"
            ) from None
        # A write as small as that one may still fit where an upload does not.
        if time.monotonic() < self._full_until or (
            self.is_sqlite and shutil.disk_usage(str(self.url.database)).free < MAX_MESSAGE_BYTES
        ):
            raise StorageError("the database is full; make room on its disk")

    def close(self) -> None:
        self._engine.dispose()
        if self._writer.acquire(blocking=False):  # a write that hangs must not hold up the end
            self._among_processes.close()
            self._writer.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _try_writing(self, outcome: Future[None]) -> None:
        name = f"check {os.urandom(16).hex()}"
        try:
            with self.write() as connection:
                connection.execute(sa.insert(leases).values(name=name, holder=b"", expires_at_ms=0))
                connection.execute(sa.delete(leases).where(leases.c.name == name))
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        if not self.is_sqlite:
            yield
            return
        with self._writer, ExitStack() as stack:
            try:
                stack.enter_context(self._among_processes.held())
            except (sqlite3.Error, OSError) as error:
                raise StorageError(f"the database is unavailable: {error}") from None
            yield

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise StorageError("the database is overloaded: no connection is free") from None
        except sa.exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname" if self.is_sqlite else "sqlstate", "")
            # Other kinds are faults in a statement, and their text can quote a row (rule 12).
            unusable = (sa.exc.OperationalError, sa.exc.InternalError, sa.exc.DatabaseError)
            if not (type(error) in unusable or code in _REMEDIES or error.connection_invalidated):
                raise
            if code in _NO_ROOM:
                self._full_until = time.monotonic() + _FULL_FOR_SECONDS
            cause = str(error.orig).partition("\n")[0] + _REMEDIES.get(code, "")
            raise StorageError(f"the database is unavailable: {cause}") from None


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    if sqlite3.sqlite_version_info < _LOWEST_SQLITE:
        raise InputError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and rrproto needs "
            f"{'.'.join(map(str, _LOWEST_SQLITE))} or later; use a newer Python, or PostgreSQL"
        )
    path = Path(str(url.database))
    try:
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise StorageError(f"cannot create the database {path}: {error.strerror}") from None
    engine = _engine(url, timeout=30, isolation_level=None)

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: sqlite3.Connection, _: object) -> None:
        for statement in _SQLITE_SETUP:
            connection.execute(statement).close()

    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    timeouts = {"connect_timeout": "5", "tcp_user_timeout": "20000", "keepalives_idle": "10"}
    try:
        # A prepared statement belongs to a session, which PgBouncer does not keep.
        return _engine(
            url.set(query={**timeouts, **url.query}), autocommit=True, prepare_threshold=None
        )
    except ImportError:
        raise InputError("PostgreSQL needs its driver: pip install 'rrproto[postgres]'") from None
    except sa.exc.ArgumentError:
        raise InputError("database_url must give one port, a number, for each host") from None


def _engine(url: sa.URL, **connect_args: object) -> sa.Engine:
    """The driver begins no transaction by itself; `Database.write` does."""
    return sa.create_engine(url, connect_args=connect_args, hide_parameters=True, pool_size=10)
