"""Moving a folder of events, as clients kept them before they had a store, into the store."""

import json
import os
import re
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from rrproto.errors import InputError
from rrproto.events.summaries import Fold, context_names
from rrproto.protocol.pin import Pin
from rrproto.v1 import shuffler_pb2
from rrproto_client.backend.events.dating import Dating
from rrproto_client.backend.events.stored import ORDER_STEP_MS, Recorded, StoredEvents
from rrproto_client.backend.store import uploads
from rrproto_client.backend.store.connection import Store, Transaction
from rrproto_client.config import ClientConfig
from rrproto_client.events import takes_events
from rrproto_client.outgoing import SealedUpload
from rrproto_client.policy import read_pins

# A user, a time, values, and whether those are a summary's.
_Old: TypeAlias = tuple[str, int, dict[str, Any], bool]

# A name in hexadecimal, and then what the takeover adds.
_FOLDER = re.compile(r"task-((?:[2-7][0-9a-f]){1,64})(\.[0-9a-f]{32})?")
_AT_ONCE = 20_000
_HOUR_MS = 3_600_000


def old_folders(config: ClientConfig) -> list[Path]:
    paths = (config.folder / config.events).glob("task-*") if config.events else ()
    return sorted(path for path in paths if _FOLDER.fullmatch(path.name))


def take_over_events(config: ClientConfig, store: Store) -> None:
    """Raises InputError, OSError or sqlite3.Error, and then leaves what it has not taken."""
    for folder in old_folders(config):
        name = bytes.fromhex(folder.stem.removeprefix("task-")).decode()
        pin = read_pins(config.tasks, config.folder).get(name)
        if not (pin and takes_events(pin)):
            raise InputError(
                f"{folder} has events of task {name!r}; list that task's file in `tasks`, or "
                "delete the folder if the task has ended"
            )
        # Its new name tells a second run whether the first got as far as its commit.
        if not folder.suffix:
            folder = folder.rename(f"{folder}.{os.urandom(16).hex()}")
        with store.transaction() as transaction:
            if not transaction.run("SELECT 1 FROM taken_over WHERE folder = ?", folder.name):
                transaction.run("INSERT INTO taken_over VALUES (?)", folder.name)
                _take_over(transaction, folder, pin, config)
        shutil.rmtree(folder)


def _take_over(transaction: Transaction, folder: Path, pin: Pin, config: ClientConfig) -> None:
    with closing(sqlite3.connect(folder / "summaries.db")) as old:
        tables = {name for (name,) in old.execute("SELECT name FROM sqlite_master")}

        def rows(table: str, columns: str = "*", rest: str = "") -> Any:
            return old.execute(f"SELECT {columns} FROM {table} {rest}") if table in tables else ()

        keys, sealed_ms = dict(rows("keys")), max(rows("sealed", "until_ms"), default=(0,))[0]
        for made_ms, request in rows("uploads", rest="ORDER BY rowid"):
            upload = SealedUpload(shuffler_pb2.UploadRequest.FromString(request))
            uploads.put(transaction, pin.name, upload, made_ms)
        stored = StoredEvents(pin, config)
        join = "JOIN periods ON period = periods.id ORDER BY parts.id"
        for olds, marked_from_ms in (
            (_folded(rows("parts", "end_ms, body", join), pin), 0),
            # Who was sealed for until then is not known, so no mark may enrol them again.
            (_logged(folder, dict(rows("offsets")), keys), sealed_ms),
        ):
            entries = _entries(pin, olds, marked_from_ms)
            while some := list(islice(entries, _AT_ONCE)):
                # By the hour, so that each part expires about when its events should.
                groups = defaultdict(list)
                for marked, entry in some:
                    groups[marked, entry[1] // _HOUR_MS].append(entry)
                for (marked, _), group in groups.items():
                    stored.add_undated(transaction, marked, group, Dating(0))
    stored.close_before(transaction, sealed_ms)
    transaction.insert(
        "INSERT INTO request_keys VALUES {} ON CONFLICT DO NOTHING",
        [(pin.name, key, None, at_ms, 0) for key, at_ms in keys.items()],
    )


def _entries(pin: Pin, olds: Iterator[_Old], marked_from_ms: int) -> Iterator[tuple[int, Recorded]]:
    """Each event marks its user, with its breakdowns as context. Unknown names were ignored."""
    fold, aggregates = Fold(pin.questions), {each.name: each.aggregate for each in pin.questions}
    in_context = context_names(pin.questions)
    order_ms, last_ms = 0.0, None
    for user, at_ms, values, is_summary in olds:
        order_ms, last_ms = order_ms + ORDER_STEP_MS if at_ms == last_ms else at_ms, at_ms
        context = {name: value for name, value in values.items() if name in in_context}
        given = {name: values[name] for name in values.keys() & aggregates.keys() - in_context}
        # A summary holds totals, which are not to be read as one event's values.
        totals = {
            f"{aggregates[name]}:{name}": given.pop(name)
            for name in [*given]
            if is_summary and aggregates[name] in ("count", "sum")
        }
        if at_ms >= marked_from_ms:
            yield 1, (user, at_ms, None, fold.mark(context, order_ms)[0])
        if given or totals:
            yield 0, (user, at_ms, None, fold.event(given, order_ms)[0] | totals)


def _folded(rows: Any, pin: Pin) -> Iterator[_Old]:
    """A part has users and events in turn, or summaries. Each is dated within its period."""
    assert pin.period
    for end_ms, body in rows:
        part, at_ms = json.loads(body), pin.period.after(end_ms, -1)
        if isinstance(part, dict):
            yield from ((user, at_ms, summary, True) for user, summary in part.items())
        else:
            pairs = zip(part[::2], part[1::2], strict=True)
            yield from ((user, at_ms, values, False) for user, values in pairs)


def _logged(folder: Path, offsets: dict[str, int], keys: dict[str, int]) -> Iterator[_Old]:
    """A line has a time, a key or null, and users and events in turn. A torn one never counted."""
    for log in sorted(folder.glob("*.log")):
        with log.open("rb") as file:
            file.seek(offsets.get(log.name, 0))
            for text in file:
                with suppress(ValueError, RecursionError):
                    match json.loads(text) if text.endswith(b"\n") else None:
                        case [int(at_ms), str() | None as key, *rest] if key not in keys:
                            keys |= {key: at_ms} if key else {}
                            for user, values in zip(rest[::2], rest[1::2], strict=True):
                                if isinstance(user, str) and isinstance(values, dict):
                                    yield user, at_ms, values, False
