"""Opening the analyzer's database."""

from pathlib import Path

from rrproto.service.database.migrating import Schema

SCHEMA = Schema(Path(__file__).parent / "migrations", "analyzer_4")
open_store = SCHEMA.open
