"""Opening the shuffler's database."""

from pathlib import Path

from rrproto.service.database.migrating import Schema

SCHEMA = Schema(Path(__file__).parent / "migrations", "shuffler_6")
open_store = SCHEMA.open
