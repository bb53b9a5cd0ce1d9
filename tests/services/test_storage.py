"""Schemas, leases and the errors of a database that cannot be used."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rrproto.errors import InputError
from rrproto.service.database import schema as common_tables
from rrproto.service.database.connection import StorageError
from rrproto.service.database.leases import Leases
from rrproto_analyzer import database as analyzer_store
from rrproto_analyzer import schema as analyzer_tables
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_cli.local import free_address
from rrproto_shuffler import database as shuffler_store
from rrproto_shuffler import schema as shuffler_tables
from rrproto_shuffler.config import ShufflerConfig
from tests.services.databases import fresh_database


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(rig):
    for db, schema, tables in [
        (rig.analyzer_db, analyzer_store.SCHEMA, analyzer_tables),
        (rig.shuffler_db, shuffler_store.SCHEMA, shuffler_tables),
    ]:
        assert schema.is_current(db)
        with db.read() as connection:
            context = MigrationContext.configure(connection)
            assert compare_metadata(context, [common_tables.metadata, tables.metadata]) == []


def test_the_other_services_database_is_refused_untouched(rig):
    config = AnalyzerConfig(folder=rig.config.folder, database_url=rig.config.database_url)
    with pytest.raises(InputError, match="belongs to the other service or to a newer rrproto"):
        analyzer_store.open_store(config)
    assert shuffler_store.SCHEMA.is_current(rig.shuffler_db)


def test_without_migrate_on_start_an_old_schema_names_the_remedy(tmp_path):
    with fresh_database("shuffler") as url, pytest.raises(InputError, match="rrproto db upgrade"):
        shuffler_store.open_store(
            ShufflerConfig(folder=tmp_path, database_url=url, migrate_on_start=False)
        )


def test_an_unusable_database_is_named_without_its_password(tmp_path):
    (tmp_path / "text.db").write_text("not a database, though long enough to be read as one" * 9)
    for url, error, words in [
        ("sqlite:///text.db", StorageError, "not a database"),
        ("sqlite:///absent/x.db", StorageError, "No such file"),
        ("mysql://u:hunter2@127.0.0.1/x", InputError, "database_url must be"),
        (f"postgresql://u:hunter2@{free_address()}/x", StorageError, "unavailable"),
    ]:
        with pytest.raises(error, match=words) as raised:
            shuffler_store.open_store(ShufflerConfig(folder=tmp_path, database_url=url))
        assert "hunter2" not in str(raised.value)


def test_a_commit_is_on_disk_before_it_returns(rig):
    sqlite = rig.shuffler_db.is_sqlite
    with rig.shuffler_db.write() as connection:
        mode = connection.scalar(
            sa.text("PRAGMA synchronous" if sqlite else "SHOW synchronous_commit")
        )
    assert mode == (2 if sqlite else "on")


def test_a_lease_has_one_holder_until_it_is_freed_or_lapses(rig):
    leases = Leases(rig.shuffler_db, rig.clock, seconds=1_000)

    def can_take(name):
        with leases.hold(name) as held:
            return held

    with leases.hold("cut 1") as held:
        assert held and not can_take("cut 1") and can_take("cut 2")
        rig.now += 1_000_000
        assert can_take("cut 1")
    with leases.hold("cut 1") as held:
        rig.now -= 10**9
        assert held and can_take("cut 1")
