"""A fixture's databases as PostgreSQL holds them, saved and restored as the manual advises."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager

import sqlalchemy as sa

from rrproto.service.database import schema as common_tables
from rrproto_analyzer import schema as analyzer_tables
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_client import ClientConfig
from rrproto_client.backend.store.connection import Store
from rrproto_shuffler import schema as shuffler_tables
from rrproto_shuffler.config import ShufflerConfig
from tests.services.databases import fresh_database

SERVICES = {
    "analyzer": (AnalyzerConfig, analyzer_tables),
    "shuffler": (ShufflerConfig, shuffler_tables),
}
STORES = {"store": "client-store/store.db", "events": "client/events.db"}
# An upgrade finds a database on its own server, and must not take it for a restored one. This
# names the server as format 3 does, on purpose without the services' code.
_AS_IF_NEVER_MOVED = """
    DO $$ BEGIN IF to_regclass('origin') IS NOT NULL THEN
        UPDATE origin SET
            server = concat_ws(' ', system_identifier, 'origin'::regclass::oid,
                               (SELECT oid FROM pg_database WHERE datname = current_database())),
            timeline = left(pg_walfile_name(pg_current_wal_lsn()), 8)
        FROM pg_control_system();
    END IF; END $$
"""


def dump_databases(fixture):
    """Copy each SQLite database's rows into PostgreSQL, and dump that."""
    for role, (config, tables) in SERVICES.items():
        with (
            dumped_database(fixture, role) as url,
            tables.SCHEMA.open(config(folder=fixture / role)) as sqlite,
            tables.SCHEMA.open(config(folder=fixture / role, database_url=url)) as postgres,
            postgres.write() as connection,
        ):
            for table in common_tables.metadata.sorted_tables + tables.metadata.sorted_tables:
                if table.name not in ("clock", "origin"):  # each database has its own
                    _copy(table, sqlite, connection)
    client = ClientConfig.load(fixture / "client" / "config.toml")
    for name, path in STORES.items():
        with dumped_database(fixture, name) as url:
            _copy_store(fixture / path, client.model_copy(update={"store": url}))


@contextmanager
def dumped_database(fixture, name):
    """Yield the URL of an empty database, and then dump it."""
    with fresh_database(name) as url:
        yield _plain(url)
        dump = ["pg_dump", "--format=custom", "--file", fixture / f"{name}.dump", _plain(url)]
        subprocess.run(dump, check=True)


@contextmanager
def restored_database(fixture, name):
    """Yield its URL."""
    with fresh_database(name) as url:
        restore = ["pg_restore", "--no-owner", "--dbname", _plain(url), fixture / f"{name}.dump"]
        subprocess.run(restore, check=True)
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql(_AS_IF_NEVER_MOVED)
        yield _plain(url)


def _copy(table, source, connection):
    for row in source.rows(sa.select(table)):
        connection.execute(sa.insert(table), row._asdict())
    if (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def _copy_store(path, config):
    with (
        closing(sqlite3.connect(path)) as sqlite,
        closing(Store(config)) as store,
        store.transaction("create") as transaction,
    ):
        transaction.run("DELETE FROM store")
        for (table,) in sqlite.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            rows = sqlite.execute(f"SELECT * FROM {table}").fetchall()
            transaction.insert(f"INSERT INTO {table} VALUES {{}}", rows)


def _plain(url):
    return url.replace("+psycopg", "", 1)
