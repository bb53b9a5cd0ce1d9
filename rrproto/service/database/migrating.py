"""Opening a service's database at the current schema, through Alembic."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from rrproto.errors import InputError
from rrproto.service.config import ServiceConfig
from rrproto.service.database.connection import Database, resolve_url
from rrproto.service.restores import record_server

COMMON_MIGRATIONS = Path(__file__).parents[1] / "migrations"
COMMON_REVISION = "common_3"
_MIGRATION_LOCK = 0x7272_7072_6F74_6F  # any number that all replicas agree on


@dataclass(frozen=True)
class Schema:
    """A service's own migrations, which run beside the common ones."""

    migrations: Path
    revision: str

    def open(self, config: ServiceConfig, *, to_serve: bool = False) -> Database:
        """A command makes a new database's tables, and leaves an older release's as they are."""
        db = Database(resolve_url(config.database_url, config.folder))
        if not self.is_current(db):
            if not config.migrate_on_start or (_revisions(db) and not to_serve):
                raise InputError(
                    "the database's schema is not current; back it up and run `rrproto db "
                    "upgrade`, unless it belongs to the other service or to a newer rrproto"
                )
            self.upgrade(db)
        return db

    def is_current(self, db: Database) -> bool:
        return _revisions(db) == {COMMON_REVISION, self.revision}

    def upgrade(self, db: Database) -> None:
        """Run every missing migration, in one transaction."""
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        folders = f"{COMMON_MIGRATIONS / 'versions'}\n{self.migrations}"
        # The settings are interpolated, so a path's own per cent signs are doubled.
        settings.set_main_option("script_location", str(COMMON_MIGRATIONS).replace("%", "%%"))
        settings.set_main_option("path_separator", "newline")
        settings.set_main_option("version_locations", folders.replace("%", "%%"))
        with db.write() as connection:
            if not db.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "heads")
            except util.CommandError as error:
                raise InputError(
                    f"the database belongs to the other service or to a newer rrproto ({error})"
                ) from None
            if not db.is_sqlite:
                record_server(connection)


def _revisions(db: Database) -> set[str]:
    with db.read() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return set()
        return set(connection.scalars(sa.text("SELECT version_num FROM alembic_version")))
