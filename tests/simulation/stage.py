"""What schedules share, to keep each cheap: two databases, keys and the accountant's answers."""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rrproto.protection.registry import protection_of
from rrproto.service.database import schema as common_tables
from rrproto.service.database.connection import resolve_url
from rrproto.service.database.windows import window_cost
from rrproto.service.keys import Keys
from rrproto_analyzer import estimating
from rrproto_analyzer import schema as analyzer_tables
from rrproto_analyzer.batches import history
from rrproto_analyzer.tasks import revising
from rrproto_shuffler import schema as shuffler_tables
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.rounds import cleanup, cut, deliver
from rrproto_shuffler.tasks.assessment import verified_cost
from tests.services.databases import fresh_database
from tests.simulation.cheats.task_files import Plans
from tests.simulation.scheduler import SteppedDatabase

_MEMORY = "/dev/shm"


class Store:
    """One service's database, with a connection of its own for the checks to look through."""

    def __init__(self, url, schema, metadata):
        self.db = SteppedDatabase(url)
        schema.upgrade(self.db)
        self._names = [*common_tables.metadata.tables, *metadata.tables]
        self._raw = self.db._engine.raw_connection()

    def peek(self, query):
        rows = self._raw.driver_connection.execute(query).fetchall()
        self._raw.rollback()
        return rows

    def empty(self):
        self.db.scheduler = None
        with self.db.write() as connection:
            for name in self._names:
                connection.connection.driver_connection.execute(f"DELETE FROM {name}")
            for table in (common_tables.clock, common_tables.origin):
                connection.execute(table.insert().values(id=1))

    def copy_to(self, path):
        with closing(sqlite3.connect(path)) as copy:
            self._raw.driver_connection.backup(copy)

    def restore_from(self, path):
        """Under the same engine, whose compiled statements are most of what a schedule saves."""
        with closing(sqlite3.connect(path)) as copy:
            copy.backup(self._raw.driver_connection)

    def close(self):
        self._raw.close()
        self.db.close()


class Stage:
    def __init__(self, folder, analyzer, shuffler):
        self.analyzer = analyzer
        self.shuffler = shuffler
        self.folder = folder
        self.scratch = folder / "scratch"
        self.plans = Plans(folder)
        self.keys = Keys(Ed25519PrivateKey.from_private_bytes(bytes(32)), bytes(32))
        self.config = ShufflerConfig(
            folder=folder,
            analyzer_identities=[self.keys.identity.public_key().public_bytes_raw()],
            min_batch=2,
            max_local_epsilon=100,
            require_decoys=False,
        )
        self._answers = {}

    def run(self, function, *arguments):
        """In place of a worker process."""
        if function in (verified_cost, window_cost):
            return self.remembering(function)(*arguments)
        return function(*arguments)

    def remembering(self, accountant):
        def ask(terms, *arguments):
            schedule, questions = terms.schedule, terms.questionnaire
            key = (
                accountant,
                terms.promise,
                schedule.min_batch,
                schedule.rounds,
                schedule.period,
                questions.slots,
                questions.local_epsilon,
                terms.decoys,
                repr(arguments),
            )
            if key not in self._answers:
                self._answers[key] = accountant(terms, *arguments)
            return self._answers[key]

        return ask

    def _remembered_protection(self, terms):
        names = ("round_privacy", "standing_privacy")
        ask = self.remembering(_ask_protection)
        return SimpleNamespace(**{name: partial(ask, terms, name) for name in names})

    def _remember(self, module, name):
        return patch.object(module, name, self.remembering(getattr(module, name)))

    @contextmanager
    def fresh(self, random, chunk_sizes=(2, 2, 3, 100)):
        """Empty the databases, and make ids, keys, seeds and sampling follow from the seed."""
        self.analyzer.empty()
        self.shuffler.empty()
        with (
            patch.object(os, "urandom", random.randbytes),
            patch.object(cut, "CHUNK_REPORTS", random.choice(chunk_sizes)),
            # Emptying the log changes no row, and a delivery goes on whether or not it works.
            patch.object(deliver, "erase_leftovers", cleanup.delete_leftovers),
            patch.object(cut, "_CHUNKS_A_COMMIT", random.choice((1, 2))),
            patch.object(estimating, "Database", lambda url: self.analyzer.db),
            patch.object(history, "protection_of", self._remembered_protection),
            self._remember(revising, "price"),
        ):
            yield


def _ask_protection(terms, name, *arguments):
    return getattr(protection_of(terms), name)(*arguments)


@contextmanager
def open_stage():
    with ExitStack() as stack:
        parent = _MEMORY if Path(_MEMORY).is_dir() else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))

        def store(role, schema, metadata):
            url = resolve_url(stack.enter_context(fresh_database(role)), folder)
            opened = Store(url, schema, metadata)
            stack.callback(opened.close)
            return opened

        yield Stage(
            folder,
            store("analyzer", analyzer_tables.SCHEMA, analyzer_tables.metadata),
            store("shuffler", shuffler_tables.SCHEMA, shuffler_tables.metadata),
        )
