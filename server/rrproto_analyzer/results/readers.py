"""Who may read results. A reader's token gives no other right."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.clock import now_ms
from rrproto.errors import InputError
from rrproto.protocol.task import check_name
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_records
from rrproto.service.rpc.tokens import hash_token, new_token
from rrproto_analyzer.schema import readers

TOKEN_PREFIX = "rrr_"

_LIVE = readers.c.revoked_at_ms.is_(None)


@dataclass(frozen=True)
class ReaderRecord:
    """A reader, without its token's hash."""

    name: str
    created_at_ms: int
    revoked_at_ms: int | None


def add_reader(db: Database, name: str) -> str:
    """Admit a reader and return its token, which is not stored. A revoked name can be reused."""
    check_name(name, "reader")
    token = new_token(TOKEN_PREFIX)
    values = {"token_hash": hash_token(token), "created_at_ms": now_ms(), "revoked_at_ms": None}
    insert = db.insert(readers).values(name=name, **values)
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_=values, where=~_LIVE)
    with db.write() as connection:
        if not connection.scalar(upsert.returning(readers.c.name)):
            raise InputError(f"a reader named {name!r} exists; revoke it or choose another name")
    return token


def revoke_reader(db: Database, name: str) -> None:
    check_name(name, "reader")
    update = sa.update(readers).where(readers.c.name == name, _LIVE).values(revoked_at_ms=now_ms())
    with db.write() as connection:
        if not connection.execute(update).rowcount:
            raise InputError(f"no live reader is named {name!r}; see `rrproto reader list`")


def list_readers(db: Database) -> list[ReaderRecord]:
    return as_records(ReaderRecord, db.rows(sa.select(readers).order_by(readers.c.name)))


def is_reader(db: Database, token: str) -> bool:
    query = sa.select(readers.c.name).where(readers.c.token_hash == hash_token(token), _LIVE)
    return db.row(query) is not None
